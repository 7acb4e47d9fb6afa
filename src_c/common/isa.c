#include "runtime.h"

#ifdef __x86_64__
#include <cpuid.h>

/* Older compilers' __builtin_cpu_supports has no name for it. */
static bool has_f16c(void) {
    unsigned a, b, c, d;
    return __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}

int so_best_isa(void) {
    if (!(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2") &&
          has_f16c()))
        return SO_BASELINE;
    if (!(__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")))
        return SO_AVX2;
    return SO_AVX512;
}
#else
int so_best_isa(void) { return SO_BASELINE; }
#endif
