"""The choice of kernels, and the threads that run them."""
