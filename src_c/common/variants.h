/* The coordinates of a kernel table: which build, and which dtype.
 *
 * src_c/build.py compiles each family's kernels.c once for every pair, with SO_BUILD and SO_DTYPE set to the
 * values below, and generates the table `so_<family>[SO_BUILDS][SO_DTYPES]` that points at the results. */
#pragma once

#define SO_BASELINE 0
#define SO_AVX2 1
#define SO_AVX512 2
#define SO_WIDE 3 /* The baseline instruction set with 64-bit indices. */
#define SO_BUILDS 4

#define SO_BOOL 0
#define SO_INT8 1
#define SO_INT16 2
#define SO_INT32 3
#define SO_INT64 4
#define SO_UINT8 5
#define SO_UINT16 6
#define SO_UINT32 7
#define SO_UINT64 8
#define SO_FLOAT16 9
#define SO_BFLOAT16 10
#define SO_FLOAT32 11
#define SO_FLOAT64 12
#define SO_COMPLEX64 13
#define SO_COMPLEX128 14
#define SO_DTYPES 15

#define SO_PASTE_(a, b) a##_##b
#define SO_PASTE(a, b) SO_PASTE_(a, b)
/* so_products -> so_products_avx2_float32 */
#define SO_VARIANT(name) SO_PASTE(name, SO_SUFFIX)
