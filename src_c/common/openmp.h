/* Which OpenMP runtime a thread uses, and whether one may have been left broken by a fork. */
#pragma once

#include <dlfcn.h>
#include <omp.h>
#include <stdio.h>
#ifdef __linux__
#include <link.h>
#endif

#include "base.h"

typedef struct {
    void (*parallel)(void (*body)(void *), void *argument, unsigned threads, unsigned flags);
    int (*thread_number)(void);
    int (*pause)(omp_pause_resource_t);
} openmp_runtime;

/* The runtime that another library, such as PyTorch, has loaded for the whole process; all null if none. */
static inline openmp_runtime global_runtime(void) {
    void *process = dlopen(NULL, RTLD_LAZY);
    const openmp_runtime found = {dlsym(process, "GOMP_parallel"), dlsym(process, "omp_get_thread_num"),
                                  dlsym(process, "omp_pause_resource_all")};
    dlclose(process);
    return found.parallel && found.thread_number && found.pause ? found : (openmp_runtime){0};
}

/* Whether this process is a fork that has not started a new program since. */
static inline bool was_forked(void) {
    enum { FORKED_WITHOUT_EXEC = 0x40 };
    char line[256] = "";
    unsigned flags = 0;
    FILE *file = fopen("/proc/self/stat", "r");
    if (!file)
        return false;
    const char *name_end = fread(line, 1, sizeof line - 1, file) ? strrchr(line, ')') : NULL;
    fclose(file);
    return name_end && sscanf(name_end, ") %*c %*d %*d %*d %*d %*d %u", &flags) == 1 &&
           flags & FORKED_WITHOUT_EXEC;
}

/* Whether the runtime that we are linked to was in the process before us. */
static inline bool runtime_came_first(void) {
#ifdef __GLIBC__
    Dl_info info;
    struct link_map *runtime = NULL, *ours = NULL;
    dladdr1((void *)omp_get_thread_num, &info, (void **)&runtime, RTLD_DL_LINKMAP);
    dladdr1((void *)was_forked, &info, (void **)&ours, RTLD_DL_LINKMAP);
    while (ours && ours != runtime)
        ours = ours->l_next;
    return !ours;
#else
    return true;
#endif
}
