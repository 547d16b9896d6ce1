/* Run-time choice of vector instructions, where the toolchain offers it. */
#ifndef BHGEN_VECTOR_H
#define BHGEN_VECTOR_H
#include <math.h>

#if defined(__GNUC__) && !defined(__clang__) && defined(__GLIBC__) && defined(__x86_64__)
#define BHGEN_HOT __attribute__((target_clones("avx2", "default")))
#define BHGEN_WIDE __attribute__((target_clones("avx512f", "avx2", "default")))
/* These declarations bring in glibc's vector versions. */
__attribute__((simd("notinbranch"))) double exp(double);
__attribute__((simd("notinbranch"))) double log(double);
__attribute__((simd("notinbranch"))) float expf(float);
__attribute__((simd("notinbranch"))) float logf(float);
#else
#define BHGEN_HOT
#define BHGEN_WIDE
#endif

#endif
