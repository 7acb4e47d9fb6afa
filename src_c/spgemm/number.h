/* One entry's value, real or complex, as it is summed. */
#pragma once

#include "common/element.h"

typedef struct {
    real_t part[PARTS];
} number;

STAGE void add_number(number *sum, number term) {
    UNROLL for (int i = 0; i < PARTS; i++) sum->part[i] += term.part[i];
}

STAGE number times(number x, number y) {
#if IS_COMPLEX
    return (number){
        {x.part[0] * y.part[0] - x.part[1] * y.part[1], x.part[0] * y.part[1] + x.part[1] * y.part[0]}};
#else
    return (number){{x.part[0] * y.part[0]}};
#endif
}

STAGE bool is_zero(number x) { return x.part[0] == 0 && x.part[PARTS - 1] == 0; }

STAGE bool is_infinite(number x) { return isinf((double)x.part[0]) || isinf((double)x.part[PARTS - 1]); }

/* The number or zero, with no branch to mispredict. */
STAGE number number_if(bool condition, number x) {
    UNROLL for (int i = 0; i < PARTS; i++) {
        lane_int bits;
        memcpy(&bits, x.part + i, sizeof bits);
        bits &= -(lane_int)condition;
        memcpy(x.part + i, &bits, sizeof bits);
    }
    return x;
}

/* Null values stand for ones. */
STAGE number load_number(const stored_t *values, int64_t entry) {
    number x = {{1}};
    if (values) {
        UNROLL for (int i = 0; i < PARTS; i++) x.part[i] = load_one(values + entry * PARTS + i);
    }
    return x;
}

STAGE void store_number(stored_t *values, int64_t entry, number x) {
    UNROLL for (int i = 0; i < PARTS; i++) store_one(values + entry * PARTS + i, x.part[i]);
}
