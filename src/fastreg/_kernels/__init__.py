"""The compiled kernels: one build of `kernels.pyx` per instruction set."""
