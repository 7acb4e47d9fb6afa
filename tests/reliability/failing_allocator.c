/* Preloaded into Python: counts the blocks that the kernels hold, and fails an allocation on request. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdatomic.h>
#include <stddef.h>
#include <string.h>

void *__libc_memalign(size_t alignment, size_t bytes);
void __libc_free(void *block);

enum { SLOTS = 64 };
static void *_Atomic blocks[SLOTS];

atomic_int countdown; /* The allocation that takes it from 1 to 0 fails. */
atomic_int held;

static int replace(void *old, void *with) {
    for (int i = 0; i < SLOTS; i++)
        if (atomic_compare_exchange_strong(&blocks[i], &(void *){old}, with))
            return 1;
    return 0;
}

void *aligned_alloc(size_t alignment, size_t bytes) {
    Dl_info caller;
    if (!dladdr(__builtin_return_address(0), &caller) ||
        !strstr(caller.dli_fname, "sparseops/_backends/cpu/"))
        return __libc_memalign(alignment, bytes);
    if (countdown-- == 1)
        return NULL;
    void *block = __libc_memalign(alignment, bytes);
    held += replace(NULL, block);
    return block;
}

void free(void *block) {
    if (block && held)
        held -= replace(block, NULL);
    __libc_free(block);
}
