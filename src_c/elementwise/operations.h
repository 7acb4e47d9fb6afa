/* The elementwise operations, numbered as in `ELEMENTWISE` in sparseops/_backends/interface.py. */
#pragma once

typedef enum {
    SO_MAXIMUM,
    SO_MINIMUM,
    SO_REMAINDER,
    SO_FLOOR_DIVIDE,
    SO_POW,
    SO_AND,
    SO_OR,
    SO_XOR,
    SO_NOT, /* Ignores its right operand. */
    SO_LEFT_SHIFT,
    SO_RIGHT_SHIFT,
    SO_LOGICAL_RIGHT_SHIFT,
    SO_OPERATIONS
} so_operation;
