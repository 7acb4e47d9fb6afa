/* A template: the `so_loop` called OPERATION_loop, in each `so_form`, from `vec OPERATION(vec x, vec y)`.
 *
 * With DIVIDES defined, the loop also watches for a zero in y. BY_CONSTANT(x, y, out, count), if defined,
 * takes the place of the form with a constant y. IS_CHEAP says that memory is all that it waits for. */

#ifdef IS_CHEAP
/* Takes whole cache lines, with one prefetch for each, and returns how many bytes that was. */
STAGE int64_t SO_PASTE(OPERATION, lines)(const char *x, const char *y, char *out, int64_t count,
                                         so_form form) {
    const vec first_x = load_splat(x), first_y = load_splat(y);
    const int64_t bytes = count * ITEM_BYTES & -CACHE_LINE;
    for (int64_t line = 0; line < bytes; line += CACHE_LINE) {
        prefetch_operands(x, y, out, line, form);
        UNROLL for (int i = 0; i < CACHE_LINE / VECTOR_BYTES; i++) {
            const int64_t at = line + i * VECTOR_BYTES;
            const vec result = OPERATION(form == SO_LEFT_CONSTANT ? first_x : load(x + at),
                                         form == SO_RIGHT_CONSTANT ? first_y : load(y + at));
            form == SO_STREAMED ? stream_bytes(out + at, (u8v)result) : store(out + at, result);
        }
    }
    return bytes;
}
#endif

STAGE bool SO_PASTE(OPERATION, form)(const char *x, const char *y, char *out, int64_t count, so_form form) {
    const vec first_x = load_splat(x), first_y = load_splat(y);
    bitvec zeros = {0};
    int64_t at = 0;
#ifdef IS_CHEAP
    if (form == SO_STREAMED || VECTOR_BYTES == 32)
        at = SO_PASTE(OPERATION, lines)(x, y, out, count, form);
#endif
    for (; at < count * ITEM_BYTES; at += VECTOR_BYTES) {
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
#ifdef IS_CHEAP
    if (VECTOR_BYTES > 16 && form == SO_STREAMED && (uintptr_t)out % CACHE_LINE == 0)
        return SO_PASTE(OPERATION, form)(x, y, out, count, SO_STREAMED);
    if (VECTOR_BYTES > 16 && form == SO_CACHED)
        return SO_PASTE(OPERATION, form)(x, y, out, count, SO_CACHED);
#endif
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
#undef IS_CHEAP
#undef BY_CONSTANT
