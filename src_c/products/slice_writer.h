/* Appends the records that slices.h runs, or only measures them. */
#pragma once

#include "slices.h"

typedef struct {
    const index_t *indptr; /* From the window's first row. */
    const index_t *indices;
    const stored_t *values;
    int64_t columns;
    char *bytes; /* NULL while measuring. */
    int64_t size;
} writer;

STAGE int64_t row_length(const writer *w, int64_t row) { return w->indptr[row + 1] - w->indptr[row]; }

/* Never +0, which is padding. */
STAGE stored_t value_at(const writer *w, int64_t e) {
    const stored_t padding = 0;
    stored_t value;
    if (w->values && memcmp(w->values + e, &padding, sizeof padding))
        return w->values[e];
    store_one(&value, w->values ? -(real_t)0 : 1);
    return value;
}

/* Adds a header and a zeroed body; returns the body, or NULL while measuring. */
static char *add_record(writer *w, record header, int64_t body_bytes) {
    const int64_t start = w->size;
    w->size += (int64_t)sizeof header + aligned_bytes(body_bytes);
    if (!w->bytes)
        return NULL;
    memcpy(w->bytes + start, &header, sizeof header);
    return memset(w->bytes + start + sizeof header, 0, (size_t)aligned_bytes(body_bytes));
}
