/* Broadcast elementwise operations: the kernels of one dtype, and the walk that feeds them. */
#pragma once

#include "common/team.h"
#include "operations.h"

#define SO_ITEM_BYTES(dtype)                                                                                 \
    ((dtype) == SO_COMPLEX128                                               ? 16                             \
     : (dtype) == SO_INT64 || (dtype) == SO_UINT64 || (dtype) >= SO_FLOAT64 ? 8                              \
     : (dtype) == SO_INT32 || (dtype) == SO_UINT32 || (dtype) == SO_FLOAT32 ? 4                              \
     : (dtype) <= SO_INT8 || (dtype) == SO_UINT8                            ? 1                              \
                                                                            : 2)

typedef enum { SO_BOTH_VARY, SO_RIGHT_CONSTANT, SO_LEFT_CONSTANT } so_form;

/* out[i] = x[i] op y[i] for contiguous items of any alignment, where a constant operand is one item. `out` is
 * either an operand itself or apart from it. True if an integer divisor was zero. */
typedef bool so_loop(const char *x, const char *y, char *out, int64_t count, so_form form);

typedef struct {
    int64_t lanes;
    /* For a count that is a positive multiple of `lanes`. NULL where the build has no vector code. */
    so_loop *vectors[SO_OPERATIONS];
    /* Gives the same bits for any count. */
    bool (*items)(so_operation operation, const char *x, const char *y, char *out, int64_t count,
                  so_form form);
    /* For integers. */
    bool (*has_zero)(const char *items, int64_t count);
    /* Strides are in bytes. */
    void (*copy)(const char *source, int64_t source_stride, char *target, int64_t target_stride,
                 int64_t count);
    /* From contiguous items of a dtype that promotes to this one. */
    void (*convert)(const char *source, int dtype, char *target, int64_t count);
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
