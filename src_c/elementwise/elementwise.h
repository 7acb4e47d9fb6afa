/* Broadcast elementwise operations: the kernels of one dtype, and the walk that feeds them. */
#pragma once

#include "common/team.h"
#include "operations.h"

/* A hexadecimal digit for each dtype, from the right, holds log2 of its size. */
#define SO_ITEM_BYTES(dtype) (1 << (0x433211321032100 >> 4 * (dtype) & 15))

enum {
    /* The widest vector of any build. */
    SO_MAX_VECTOR_BYTES = 64,
    /* The side of the squares that a copy transposes in registers. */
    SO_TRANSPOSED_BYTES = 16,
};

/* The last two are SO_BOTH_VARY: with no need to prefetch, and with leave to write past the cache. The caller
 * then finishes the streaming. */
typedef enum { SO_BOTH_VARY, SO_RIGHT_CONSTANT, SO_LEFT_CONSTANT, SO_CACHED, SO_STREAMED } so_form;

/* out[i] = x[i] op y[i] for contiguous items of any alignment, where a constant operand is one item. `out` is
 * either an operand itself or apart from it. True if an integer divisor was zero. */
typedef bool so_loop(const char *x, const char *y, char *out, int64_t count, so_form form);

typedef struct {
    int64_t size, source_stride, target_stride; /* In bytes. */
} so_copy_loop;

typedef struct {
    int64_t lanes;
    /* For a count that is a positive multiple of `lanes`. */
    so_loop *loops[SO_OPERATIONS];
    /* Makes a whole vector of fewer items, with copies of the first. */
    void (*pad)(const char *items, int64_t count, char *vector);
    /* Whether division and pow take one item at a time. */
    bool is_scalar;
    /* For integers. */
    bool (*has_zero)(const char *items, int64_t count);
    /* From contiguous items of a dtype that promotes to this one. */
    void (*convert)(const char *source, int dtype, char *target, int64_t count);
    /* The rest depend on the size alone, so only the unsigned integers and complex128 have them.
     * If `items.source_stride` is 0, `copy` may write up to a vector beyond a contiguous target. */
    void (*copy)(const char *source, char *target, so_copy_loop rows, so_copy_loop items);
    void (*swap_bytes)(const char *source, char *target, int64_t count);
} so_elementwise_kernels;

extern const so_elementwise_kernels *const so_elementwise[SO_BUILDS][SO_DTYPES];

enum { SO_X, SO_Y, SO_OUT, SO_OPERANDS };
enum { SO_MAX_LOOPS = 64 };

typedef struct {
    int64_t size, strides[SO_OPERANDS]; /* In bytes. */
} so_level;

/* Everything about a call but where its memory is. */
typedef struct {
    int isa;
    so_operation operation;
    int dtypes[SO_OPERANDS];
    bool swapped[SO_OPERANDS]; /* In the other byte order. */
    int rank;
    so_level *loops; /* [rank], from the outermost in; none is empty */
} so_elementwise_call;

/* True if an integer divisor was zero. The result is then unchanged if `keep_out`, and otherwise anything. */
bool so_run_elementwise(const so_team *team, const so_elementwise_call *call, char *const data[SO_OPERANDS],
                        bool keep_out);
