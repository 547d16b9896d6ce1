# Declare a loop `cdef hot name(...) noexcept nogil` to compile it both with and without AVX2.
# `wide` adds AVX-512, for long loops that gain from it. Both are void: results leave by pointers.
# A long helper must be `inline merged`, or it may be compiled apart, without their instructions.

cdef extern from "vector.h" nogil:
    ctypedef void hot "BHGEN_HOT void"
    ctypedef void wide "BHGEN_WIDE void"
    ctypedef void merged "__attribute__((always_inline)) void"
    double exp(double x)
    double log(double x)
    float expf(float x)
    float logf(float x)
    int popcount "__builtin_popcountll"(unsigned long long word)
    int trailing_zeros "__builtin_ctzll"(unsigned long long word)
