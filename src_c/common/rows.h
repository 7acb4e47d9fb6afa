/* Compressed rows: walking them, and cutting them into tasks by entries. */
#pragma once

#include "team.h"

#if SO_BUILD == SO_WIDE
typedef int64_t index_t;
#else
typedef int32_t index_t;
#endif

/* No array of ids stands for 0, 1, 2 and so on. */
STAGE int64_t id_at(const void *ids, int64_t position) {
    return ids ? ((const index_t *)ids)[position] : position;
}

/* The last row r in [0, rows] with indptr[r] + r * row_weight <= position. */
static inline int64_t row_at(const index_t *indptr, int64_t rows, int64_t row_weight, int64_t position) {
    int64_t low = 0;
    for (int64_t count = rows + 1; count > 1; count -= count / 2) {
        const int64_t middle = low + count / 2;
        low = indptr[middle] + middle * row_weight <= position ? middle : low;
    }
    return low;
}

enum { ID_RUN = 8 };

/* Writes the row of each entry in [begin, end), which is not empty, to ids[0 .. end - begin), and may write
 * ID_RUN more. `row` is at or before the row of `begin`; the row of the last entry is returned. Whole runs
 * are written and then overwritten, so a short row costs no mispredicted branch. */
STAGE int64_t expand_rows(const index_t *indptr, int64_t row, int64_t begin, int64_t end, index_t *ids) {
    for (int64_t at = begin;; row++) {
        const int64_t stop = smaller(indptr[row + 1], end);
        int64_t written = at;
        do {
            UNROLL for (int i = 0; i < ID_RUN; i++) ids[written - begin + i] = (index_t)row;
            written += ID_RUN;
        } while (written < stop);
        if (stop == end)
            return row;
        at = larger(at, stop);
    }
}
