"""What this processor can run. Built for the baseline, so always safe to import."""

cdef extern from "vector.h":
    bint RUNS_AVX2
    bint RUNS_AVX512


def instruction_sets():
    """Return the names of the kernel builds that this processor runs, fastest first."""
    runs = {"avx512": RUNS_AVX512, "avx2": RUNS_AVX2, "baseline": True}
    return [name for name in runs if runs[name]]
