/* What each elementwise operation gives for one pair of values, in code that is both C11 and CUDA C++.
 *
 * The entry points are so_apply_bool, _signed, _unsigned, _f32, _f64 and _complex. A narrower dtype is
 * widened to the nearest of these, and its result narrowed once. Compile without contraction:
 * -ffp-contract=off, or -fmad=false. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "operations.h"

#ifdef __CUDACC__
#define SO_SCALAR static __host__ __device__ inline
#else
#define SO_SCALAR static inline
#endif

#if defined(__CUDACC__) || defined(__FMA__) || defined(__aarch64__)
#define SO_HAS_FMA 1
#else
#define SO_HAS_FMA 0
#endif

#include "scalar_complex.h"
#include "scalar_fmod.h"
#include "scalar_integer.h"
#include "scalar_power.h"

#define SO_REAL float
#define SO_NAME(name) so_##name##_f32
#define SO_MATH(name) name##f
#include "scalar_real.h"

#define SO_REAL double
#define SO_NAME(name) so_##name##_f64
#define SO_MATH(name) name
#include "scalar_real.h"
