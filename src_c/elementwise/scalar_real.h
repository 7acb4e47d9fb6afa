/* Part of scalar.h: a template over the type SO_REAL. SO_NAME names its functions, and SO_MATH those of libm.
 */

SO_SCALAR SO_REAL SO_NAME(remainder)(SO_REAL x, SO_REAL y) {
    const SO_REAL rest = SO_NAME(fmod)(x, y);
    if (rest == 0)
        return SO_MATH(copysign)((SO_REAL)0, y);
    return (rest < 0) != (y < 0) ? rest + y : rest;
}

/* Rounds where NumPy does, which shows once a quotient nears the limit of consecutive integers. */
SO_SCALAR SO_REAL SO_NAME(floor_divide)(SO_REAL x, SO_REAL y) {
    if (y == 0)
        return x / y;
    const SO_REAL rest = SO_NAME(fmod)(x, y);
    const SO_REAL quotient = (x - rest) / y - (SO_REAL)(rest != 0 && (rest < 0) != (y < 0));
    if (quotient == 0)
        return SO_MATH(copysign)((SO_REAL)0, x / y);
    const SO_REAL whole = SO_MATH(floor)(quotient);
    return quotient - whole > (SO_REAL)0.5 ? whole + 1 : whole;
}

SO_SCALAR SO_REAL SO_NAME(apply)(so_operation operation, SO_REAL x, SO_REAL y) {
    switch (operation) {
    case SO_MAXIMUM: return x > y || x != x ? x : y;
    case SO_MINIMUM: return x < y || x != x ? x : y;
    case SO_REMAINDER: return SO_NAME(remainder)(x, y);
    case SO_FLOOR_DIVIDE: return SO_NAME(floor_divide)(x, y);
    default: return SO_NAME(pow)(x, y);
    }
}

#undef SO_REAL
#undef SO_NAME
#undef SO_MATH
