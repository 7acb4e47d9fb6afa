/* A limit that the callers of `structured` must know. */
#pragma once

/* The values of blocks that are widened to int64 together. A larger block must be int64 already. */
enum { SO_WIDENED_ITEMS = 1024 };
