/* Vectors of `real_t`: their signs, and how a vector of halves becomes two of them. */
#pragma once

#include "item.h"

enum { REAL_LANES = VECTOR_BYTES / sizeof(real_t) };

STAGE realvec splat(real_t value) { return value - (realvec){0}; }
STAGE real_bits sign_of(realvec x) { return (real_bits)x & (real_bits)splat(-(real_t)0); }
STAGE realvec size_of(realvec x) { return (realvec)((real_bits)x & ~(real_bits)splat(-(real_t)0)); }
STAGE realvec with_sign_of(realvec size, realvec x) { return (realvec)((real_bits)size | sign_of(x)); }

/* Reads or writes REAL_LANES items. */
STAGE realvec load_reals(const char *source) {
#if IS_HALF
    halfv halves;
    memcpy(&halves, source, sizeof halves);
    return widen(halves);
#else
    return load(source);
#endif
}

STAGE void store_reals(char *target, realvec value) {
#if IS_HALF
    const halfv halves = narrow(value);
    memcpy(target, &halves, sizeof halves);
#else
    store(target, value);
#endif
}

STAGE realvec splat_real(const char *source) {
    const vec copies = load_splat(source);
    return load_reals((const char *)&copies);
}
