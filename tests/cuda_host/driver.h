// What the parts of the stand-in driver share.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

struct CUctx_st {
    int device;
};

#pragma GCC visibility push(hidden)
namespace cuda_host {

// driver.cpp

// Held by each driver call, so one kernel runs at a time.
extern std::recursive_mutex driver_lock;
// The calling thread's current context, or null.
CUcontext current_context();
// The devices' compute capability, as in sm_90.
int capability();
// Returns `code`, and makes `reason` what cuGetErrorString says of it in this thread.
CUresult fail(CUresult code, const std::string &reason);

// Runs a driver call that needs a current context.
template <class Call> CUresult in_context(Call call) {
    const std::lock_guard guard(driver_lock);
    return current_context() ? call()
                             : fail(CUDA_ERROR_INVALID_CONTEXT, "no context is current in this thread");
}

// streams.cpp

// Queues work, which runs only once something waits for it. It returns what went wrong, or "".
CUresult enqueue(CUstream stream, std::function<std::string()> work);
// Runs a stream's queue and reports the first fault since the last report.
CUresult wait_for(CUstream stream);
// Runs every queue.
void drain_streams();

// memory.cpp

// Whether device memory is host memory, and work runs as soon as it is queued: see tensors.py.
extern bool is_memory_shared;
// Makes the allocations that the argument words point into accessible during `kernel`, and no others.
// Returns the kernel's fault, or a breach of the guard bytes, or "".
std::string with_memory(const std::vector<uint64_t> &arguments, CUcontext context,
                        const std::function<std::string()> &kernel);

// threads.cpp

using Kernel = void (*)(const void *arguments);
// Runs a one-dimensional grid, and returns its fault or "".
std::string run_grid(Kernel kernel, const void *arguments, unsigned blocks, unsigned threads);

} // namespace cuda_host
#pragma GCC visibility pop
