/* Which variants get loops for special cases, each of which adds to the time that a build takes. */
#pragma once

#include "common/element.h"

/* The variants that most calls use. */
#define IS_TUNED (IS_FLOAT && !IS_HALF && SO_BUILD != SO_WIDE)
/* Those whose loops gain least: 64-bit indices wait for memory, and SSE2 converts half precision in many
 * steps.
 */
#if SO_BUILD == SO_WIDE || (IS_HALF && VECTOR_BYTES == 16 && defined(X86))
#define IS_FALLBACK 1
#else
#define IS_FALLBACK 0
#endif
/* Slices of 16 rows would be no faster than AVX2's. A matrix that needs 64-bit indices is too large to copy.
 */
#define HAS_SLICES (IS_FLOAT && SO_BUILD != SO_AVX512 && SO_BUILD != SO_WIDE)
