/* Reads a run of n whole vectors that begins `shift` lanes into a cache line, as the n + 1 lines that hold
 * it.
 *
 * One more aligned load costs less than n that straddle two lines. Lane-wise arithmetic goes on in the
 * shifted lanes, so only its results are moved back; those of the lanes outside the run are dropped. */
#pragma once

#include "element.h"

#define CAN_SHIFT (VECTOR_BYTES == 64 && IS_FLOAT && !IS_HALF)

#if CAN_SHIFT
/* The first or last line. It lies in one page, so its other lanes are safe to read, but a sanitizer objects.
 */
STAGE vec load_end(const stored_t *line, int shift, bool is_first) {
#ifdef __SANITIZE_ADDRESS__
    const __mmask16 head = (__mmask16)(0xffff << shift * (REAL_BYTES / 4));
    return (vec)_mm512_maskz_loadu_ps(is_first ? head : (__mmask16)~head, line);
#else
    (void)shift, (void)is_first;
    return load(line);
#endif
}

/* From lines[n + 1] to the run's n vectors, in place. */
STAGE void shift_back(vec *lines, int n, int shift) {
    const x86_int from = (x86_int)(LANE_NUMBERS + shift);
    UNROLL for (int i = 0; i < n; i++) {
#if REAL_BYTES == 4
        lines[i] = _mm512_permutex2var_ps(lines[i], from, lines[i + 1]);
#else
        lines[i] = _mm512_permutex2var_pd(lines[i], from, lines[i + 1]);
#endif
    }
}
#else
STAGE vec load_end(const stored_t *line, int shift, bool is_first) {
    (void)shift, (void)is_first;
    return load(line);
}
STAGE void shift_back(vec *lines, int n, int shift) { (void)lines, (void)n, (void)shift; }
#endif
