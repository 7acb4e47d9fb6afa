// Device memory: host pages that are inaccessible except to a copy or a kernel that was given them.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <set>

#include "driver.h"

namespace cuda_host {

bool is_memory_shared;

namespace {

// NaN in every float type, and -1 as an index.
constexpr char POISON = '\xff', GUARD = '\xfe';
// Less than a real driver's 256, so that a read 16 bytes past the end already meets the closed page.
constexpr size_t ALIGNMENT = 16;
constexpr size_t GUARD_BYTES = 256;
const size_t PAGE = sysconf(_SC_PAGESIZE);

size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

// Laid out as: closed page | guard bytes, data, guard bytes up to ALIGNMENT | closed page.
struct Allocation {
    char *pages, *data;
    size_t span, size;
    CUcontext context;

    void protect(bool access) const { mprotect(pages, span, access ? PROT_READ | PROT_WRITE : PROT_NONE); }

    void allow(bool access) const {
        if (!is_memory_shared)
            protect(access);
    }

    bool guards_intact() const {
        const auto intact = [](char byte) { return byte == GUARD; };
        return std::all_of(data - GUARD_BYTES, data, intact) &&
               std::all_of(data + size, pages + span, intact);
    }
};

std::map<CUdeviceptr, Allocation> allocations;
size_t bytes_in_use;

size_t capacity() {
    const char *text = getenv("CUDA_HOST_MEMORY");
    return text ? strtoull(text, nullptr, 10) : size_t(8) << 30;
}

const Allocation *find(CUdeviceptr address, size_t size) {
    auto after = allocations.upper_bound(address);
    if (after == allocations.begin())
        return nullptr;
    const auto &[start, found] = *--after;
    return size <= found.size && address - start <= found.size - size ? &found : nullptr;
}

char *host(CUdeviceptr address) { return reinterpret_cast<char *>(address); }

// Queues `transfer`, which touches `size` bytes at each of `addresses`.
CUresult enqueue_transfer(CUstream stream, std::vector<uint64_t> addresses, size_t size,
                          std::function<void()> transfer) {
    return in_context([&] {
        for (const CUdeviceptr address : addresses)
            if (size && !is_memory_shared && !find(address, size))
                return fail(CUDA_ERROR_INVALID_VALUE, "the range is not device memory");
        return enqueue(stream, [=] {
            return with_memory(addresses, nullptr, [&] { return transfer(), std::string(); });
        });
    });
}

} // namespace

std::string with_memory(const std::vector<uint64_t> &arguments, CUcontext context,
                        const std::function<std::string()> &kernel) {
    std::set<const Allocation *> given;
    for (const uint64_t word : arguments)
        if (const Allocation *found = find(word, 0); found && (!context || found->context == context))
            given.insert(found);
    for (const Allocation *allocation : given)
        allocation->allow(true);
    std::string fault = kernel();
    for (const Allocation *allocation : given) {
        if (!allocation->guards_intact()) {
            if (fault.empty())
                fault = "wrote to the guard bytes around an allocation";
            std::fill(allocation->pages, allocation->data, GUARD);
            std::fill(allocation->data + allocation->size, allocation->pages + allocation->span, GUARD);
        }
        allocation->allow(false);
    }
    return fault;
}

} // namespace cuda_host

using namespace cuda_host;

extern "C" void cuda_host_share_memory(bool is_shared) {
    const std::lock_guard guard(driver_lock);
    drain_streams();
    is_memory_shared = is_shared;
    for (const auto &[address, allocation] : allocations)
        allocation.protect(is_shared);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    return in_context([&] {
        if (size == 0)
            return fail(CUDA_ERROR_INVALID_VALUE, "cannot allocate 0 bytes");
        if (size > capacity() || bytes_in_use > capacity() - size)
            return fail(CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
        const size_t padded = round_up(size, ALIGNMENT), span = round_up(GUARD_BYTES + padded, PAGE);
        void *mapping = mmap(nullptr, span + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (mapping == MAP_FAILED)
            return fail(CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
        char *pages = static_cast<char *>(mapping) + PAGE;
        const Allocation fresh{pages, pages + span - padded, span, size, current_context()};
        fresh.protect(true);
        memset(pages, GUARD, span);
        memset(fresh.data, POISON, size);
        fresh.allow(false);
        allocations[ *address = reinterpret_cast<CUdeviceptr>(fresh.data)] = fresh;
        bytes_in_use += size;
        return CUDA_SUCCESS;
    });
}

CUresult cuMemFree(CUdeviceptr address) {
    return in_context([&] {
        const auto found = allocations.find(address);
        if (found == allocations.end())
            return fail(CUDA_ERROR_INVALID_VALUE, "not the start of an allocation");
        drain_streams();
        munmap(found->second.pages - PAGE, found->second.span + 2 * PAGE);
        bytes_in_use -= found->second.size;
        allocations.erase(found);
        return CUDA_SUCCESS;
    });
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    return in_context([&] {
        *total = capacity();
        *free = *total - std::min(*total, bytes_in_use);
        return CUDA_SUCCESS;
    });
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    const std::lock_guard guard(driver_lock);
    const Allocation *found = find(address, 1);
    if (!found)
        return fail(CUDA_ERROR_INVALID_VALUE, "the address is not device memory");
    if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT)
        *static_cast<CUcontext *>(value) = found->context;
    else if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
        *static_cast<int *>(value) = found->context->device;
    else
        return fail(CUDA_ERROR_NOT_SUPPORTED, "the stand-in lacks this attribute");
    return CUDA_SUCCESS;
}

// As for pageable memory on a real driver, the source is staged before the call returns.
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    const std::string staged(static_cast<const char *>(from), size);
    return enqueue_transfer(stream, {to}, size, [=] { staged.copy(host(to), size); });
}

// It waits for earlier work, but not for the staged bytes to arrive.
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
    const CUresult error = cuStreamSynchronize(nullptr);
    return error ? error : cuMemcpyHtoDAsync(to, from, size, nullptr);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    const CUresult error = enqueue_transfer(stream, {from}, size, [=] { memcpy(to, host(from), size); });
    return error ? error : cuStreamSynchronize(stream);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
    return cuMemcpyDtoHAsync(to, from, size, nullptr);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    return enqueue_transfer(stream, {to, from}, size, [=] { memcpy(host(to), host(from), size); });
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) {
    return cuMemcpyDtoDAsync(to, from, size, nullptr);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t size, CUstream stream) {
    return enqueue_transfer(stream, {to}, size, [=] { memset(host(to), byte, size); });
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char byte, size_t size) {
    return cuMemsetD8Async(to, byte, size, nullptr);
}
