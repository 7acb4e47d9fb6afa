// Runs a grid: one block at a time, each CUDA thread a fiber.
//
// A thread runs until it has to wait, and a warp gets as far ahead of the others as it can. Every other
// launch takes blocks and threads in reverse. Code that lacks a barrier therefore reads stale data.
#include <pthread.h>
#include <signal.h>

#include "device.h"
#include "driver.h"
#include "fiber.h"

uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace cuda_host {
namespace {

constexpr unsigned MOST_THREADS = 1024, WARP = 32;
// Holds a kernel's frames and a signal's. Not a power of two, which would crowd the stacks into a few cache
// sets.
constexpr size_t STACK_BYTES = (64 << 10) + 320;

struct Thread {
    void *fiber;
    Collective kind;
    unsigned mask, source;
    uint64_t value, result;
};

Thread threads[MOST_THREADS];
alignas(16) char stacks[MOST_THREADS][STACK_BYTES];
unsigned in_collective[MOST_THREADS / WARP]; // a bit for each waiting lane
std::vector<unsigned> ready, at_barrier;
unsigned alive;
bool reversed;

Kernel kernel;
const void *kernel_arguments;
void *scheduler;
const char *fault;
pthread_t executor;
struct sigaction usual_handler;

void abandon(const char *reason) {
    fault = reason;
    switch_fiber(&threads[threadIdx.x].fiber, scheduler);
}

void run_next(void **suspended) {
    if (ready.empty()) {
        if (alive)
            fault = "deadlock: threads wait at a barrier or warp collective that others never reach";
        return switch_fiber(suspended, scheduler);
    }
    threadIdx.x = ready.back();
    ready.pop_back();
    switch_fiber(suspended, threads[threadIdx.x].fiber);
}

void run_thread() {
    kernel(kernel_arguments);
    --alive;
    run_next(&threads[threadIdx.x].fiber);
}

// Gives each lane of `mask` its result, and wakes all but the running one.
void complete(Thread *warp, Collective kind, unsigned mask) {
    for (unsigned step = 0; step < WARP; ++step) {
        const unsigned lane = reversed ? step : WARP - 1 - step;
        if (!(mask >> lane & 1))
            continue;
        Thread &thread = warp[lane];
        if (thread.kind != kind || thread.mask != mask)
            abandon("lanes meet in different collectives or masks");
        thread.result = kind == Collective::shuffle ? warp[thread.source].value : 0;
        if (kind == Collective::match)
            for (unsigned other = 0; other < WARP; ++other)
                thread.result |= (mask >> other & (warp[other].value == thread.value)) << other;
        if (&thread != &threads[threadIdx.x])
            ready.push_back(&thread - threads);
    }
}

void on_segmentation_fault(int) {
    if (pthread_equal(pthread_self(), executor))
        abandon("touched memory outside the allocations that it was given");
    sigaction(SIGSEGV, &usual_handler, nullptr);
}

void run_block() {
    alive = blockDim.x;
    ready.clear();
    at_barrier.clear();
    memset(in_collective, 0, sizeof in_collective);
    for (unsigned i = 0; i < alive; ++i) {
        threads[i].fiber = start_fiber(stacks[i] + STACK_BYTES, run_thread);
        ready.push_back(reversed ? i : alive - 1 - i);
    }
    run_next(&scheduler);
}

} // namespace

uint64_t meet_warp(Collective kind, unsigned mask, uint64_t value, unsigned source) {
    const unsigned lane = threadIdx.x % WARP;
    Thread &self = threads[threadIdx.x];
    if (!(mask >> lane & 1))
        abandon("a lane is missing from its own mask");
    if (kind == Collective::shuffle && !(mask >> source & 1))
        abandon("a shuffle reads a lane outside its mask");
    self = {nullptr, kind, mask, source, value, 0};
    unsigned &waiting = in_collective[threadIdx.x / WARP];
    waiting |= 1u << lane;
    if ((waiting & mask) == mask) {
        waiting &= ~mask;
        complete(&self - lane, kind, mask);
    } else {
        run_next(&self.fiber);
    }
    return self.result;
}

std::string run_grid(Kernel code, const void *arguments, unsigned blocks, unsigned block_threads) {
    kernel = code;
    kernel_arguments = arguments;
    gridDim = {blocks, 1, 1};
    blockDim = {block_threads, 1, 1};
    reversed = !reversed;
    fault = nullptr;
    executor = pthread_self();
    struct sigaction handler = {};
    handler.sa_handler = on_segmentation_fault;
    handler.sa_flags = SA_NODEFER; // the handler never returns to a kernel
    sigaction(SIGSEGV, &handler, &usual_handler);
    for (unsigned i = 0; i < blocks && !fault; ++i) {
        blockIdx.x = reversed ? blocks - 1 - i : i;
        run_block();
    }
    sigaction(SIGSEGV, &usual_handler, nullptr);
    if (!fault)
        return "";
    return fault +
           (" (block " + std::to_string(blockIdx.x) + ", thread " + std::to_string(threadIdx.x) + ")");
}

} // namespace cuda_host

using namespace cuda_host;

void __syncthreads() {
    if (at_barrier.size() + 1 == blockDim.x) {
        ready.assign(at_barrier.rbegin(), at_barrier.rend());
        at_barrier.clear();
    } else {
        at_barrier.push_back(threadIdx.x);
        run_next(&threads[threadIdx.x].fiber);
    }
}

// Called by code compiled with -fsanitize=alignment.
extern "C" __attribute__((visibility("hidden"))) void __ubsan_handle_type_mismatch_v1(void *, void *) {
    abandon("misaligned access");
}
