/* A template: the `so_loop` called OPERATION_loop, in its three forms, from `vec OPERATION(vec x, vec y)`.
 *
 * With DIVIDES defined, the loop also watches for a zero in y. BY_CONSTANT(x, y, out, count), if defined,
 * takes the place of the form with a constant y. */

STAGE bool SO_PASTE(OPERATION, form)(const char *x, const char *y, char *out, int64_t count, so_form form) {
    const vec first_x = load_splat(x), first_y = load_splat(y);
    bitvec zeros = {0};
    for (int64_t at = 0; at < count * ITEM_BYTES; at += VECTOR_BYTES) {
        prefetch_operands(x, y, out, at, form);
        const vec left = form == SO_LEFT_CONSTANT ? first_x : load(x + at);
        const vec right = form == SO_RIGHT_CONSTANT ? first_y : load(y + at);
#ifdef DIVIDES
        zeros |= (bitvec)(right == 0);
#endif
        store(out + at, OPERATION(left, right));
    }
    return any_lane((u8v)zeros);
}

KERNEL bool SO_PASTE(OPERATION, loop)(const char *x, const char *y, char *out, int64_t count, so_form form) {
    switch (form) {
#ifdef BY_CONSTANT
    case SO_RIGHT_CONSTANT: return BY_CONSTANT(x, y, out, count);
#else
    case SO_RIGHT_CONSTANT: return SO_PASTE(OPERATION, form)(x, y, out, count, SO_RIGHT_CONSTANT);
#endif
    case SO_LEFT_CONSTANT: return SO_PASTE(OPERATION, form)(x, y, out, count, SO_LEFT_CONSTANT);
    default: return SO_PASTE(OPERATION, form)(x, y, out, count, SO_BOTH_VARY);
    }
}

#undef OPERATION
#undef DIVIDES
#undef BY_CONSTANT
