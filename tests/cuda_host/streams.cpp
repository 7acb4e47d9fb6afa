// Streams and events. Work runs as late as CUDA's rules allow, so a missing dependency gives a wrong result.
#include <chrono>
#include <cstdio>
#include <deque>
#include <map>
#include <memory>
#include <utility>

#include "driver.h"

struct CUstream_st {
    CUcontext context;
    bool follows_default; // not created with CU_STREAM_NON_BLOCKING
    std::deque<std::function<std::string()>> queue = {};
    uint64_t finished = 0;
};

namespace cuda_host {
namespace {

using Clock = std::chrono::steady_clock;
// A longer queue frees the test from more waiting, and holds more memory.
constexpr size_t LONGEST_QUEUE = 1024;

std::deque<CUstream_st> streams;
std::map<CUcontext, CUstream> default_streams;
std::string fault;
uint64_t host_waits;

// A point in a stream: everything that was queued when it was taken.
struct Mark {
    CUstream stream;
    uint64_t position;

    explicit Mark(CUstream of) : stream(of), position(of->finished + of->queue.size()) {}

    void reach() const {
        while (stream->finished < position) {
            const auto work = std::move(stream->queue.front());
            stream->queue.pop_front();
            const std::string failure = work();
            ++stream->finished;
            if (!failure.empty())
                fprintf(stderr, "cuda_host: %s\n", failure.c_str());
            if (fault.empty())
                fault = failure;
        }
    }

    void hold_back(CUstream waiter) const {
        if (stream->finished < position)
            waiter->queue.push_back([*this] { return reach(), std::string(); });
    }
};

CUstream resolve(CUstream stream) {
    if (stream != nullptr && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD)
        return stream;
    CUstream &legacy = default_streams[current_context()];
    return legacy ? legacy : legacy = &streams.emplace_back(CUstream_st{current_context(), true});
}

// The legacy default stream and the blocking streams of its context wait for each other.
CUstream join_default(CUstream stream) {
    const CUstream own = resolve(stream), legacy = resolve(nullptr);
    if (own != legacy && own->follows_default)
        Mark(legacy).hold_back(own);
    if (own == legacy)
        for (CUstream_st &other : streams)
            if (&other != own && other.context == own->context && other.follows_default)
                Mark(&other).hold_back(own);
    return own;
}

// Unlike a real fault, this one spares the context, so that a test can provoke it and go on.
CUresult report_after_waiting() {
    ++host_waits;
    return fault.empty() ? CUDA_SUCCESS : fail(CUDA_ERROR_LAUNCH_FAILED, std::exchange(fault, ""));
}

} // namespace

CUresult enqueue(CUstream stream, std::function<std::string()> work) {
    const CUstream own = join_default(stream);
    if (own->context != current_context())
        return fail(CUDA_ERROR_INVALID_HANDLE, "the stream is another context's");
    if (own->queue.size() >= LONGEST_QUEUE)
        Mark(own).reach();
    own->queue.push_back(std::move(work));
    if (is_memory_shared)
        Mark(own).reach();
    return CUDA_SUCCESS;
}

CUresult wait_for(CUstream stream) {
    Mark(join_default(stream)).reach();
    return report_after_waiting();
}

void drain_streams() {
    ++host_waits;
    for (CUstream_st &stream : streams)
        Mark(&stream).reach();
}

} // namespace cuda_host

using namespace cuda_host;

struct CUevent_st {
    CUcontext context;
    std::unique_ptr<Mark> mark = nullptr;
    std::shared_ptr<Clock::time_point> time = nullptr;
};

// How often the host has waited for a device.
extern "C" uint64_t cuda_host_waits() { return host_waits; }

CUresult cuCtxSynchronize() {
    return in_context([] { return drain_streams(), report_after_waiting(); });
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    return in_context([&] {
        *stream = &streams.emplace_back(CUstream_st{current_context(), !(flags & CU_STREAM_NON_BLOCKING)});
        return CUDA_SUCCESS;
    });
}

// Its work still has to finish, and marks may point to it.
CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }

CUresult cuStreamSynchronize(CUstream stream) {
    return in_context([&] { return wait_for(stream); });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
    return in_context([&] {
        if (event->mark)
            event->mark->hold_back(resolve(stream));
        return CUDA_SUCCESS;
    });
}

CUresult cuEventCreate(CUevent *event, unsigned) {
    return in_context([&] {
        *event = new CUevent_st{current_context()};
        return CUDA_SUCCESS;
    });
}

CUresult cuEventDestroy(CUevent event) {
    delete event;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    return in_context([&] {
        if (event->context != current_context())
            return fail(CUDA_ERROR_INVALID_HANDLE, "the event is another context's");
        event->time = std::make_shared<Clock::time_point>();
        const CUresult status =
            enqueue(stream, [time = event->time] { return *time = Clock::now(), std::string(); });
        event->mark = std::make_unique<Mark>(resolve(stream));
        return status;
    });
}

CUresult cuEventQuery(CUevent event) {
    const std::lock_guard guard(driver_lock);
    const bool pending = event->mark && event->mark->stream->finished < event->mark->position;
    return pending ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
    const std::lock_guard guard(driver_lock);
    if (event->mark)
        event->mark->reach();
    return report_after_waiting();
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    if (!start->mark || !end->mark)
        return fail(CUDA_ERROR_INVALID_HANDLE, "the event was never recorded");
    if (cuEventQuery(start) || cuEventQuery(end))
        return fail(CUDA_ERROR_NOT_READY, "the event is not complete");
    *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
    return CUDA_SUCCESS;
}
