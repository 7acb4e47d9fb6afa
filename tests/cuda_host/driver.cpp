// Devices, contexts and error messages.
#include "driver.h"

#include <cstdio>
#include <cstdlib>

namespace cuda_host {

std::recursive_mutex driver_lock;

namespace {

bool initialized;
CUctx_st primary[] = {{0}, {1}};
thread_local std::vector<CUcontext> context_stack;
thread_local CUresult last_code;
thread_local std::string last_reason;

int setting(const char *name, int usual) {
    const char *text = getenv(name);
    return text ? atoi(text) : usual;
}

int device_count() { return std::min<int>(setting("CUDA_HOST_DEVICES", 2), std::size(primary)); }

CUresult check_device(int device) {
    if (!initialized)
        return fail(CUDA_ERROR_NOT_INITIALIZED, "cuInit was not called");
    return device >= 0 && device < device_count() ? CUDA_SUCCESS
                                                  : fail(CUDA_ERROR_INVALID_DEVICE, "invalid device");
}

} // namespace

CUcontext current_context() { return context_stack.empty() ? nullptr : context_stack.back(); }

int capability() { return setting("CUDA_HOST_CAPABILITY", 90); }

CUresult fail(CUresult code, const std::string &reason) {
    last_reason = reason;
    return last_code = code;
}

} // namespace cuda_host

using namespace cuda_host;

extern "C" CUresult cuda_host_unsupported() {
    return fail(CUDA_ERROR_NOT_SUPPORTED, "the stand-in lacks this call");
}

CUresult cuGetErrorString(CUresult code, const char **text) {
    *text = code == last_code ? last_reason.c_str() : "unknown error";
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    *version = setting("CUDA_HOST_DRIVER_VERSION", CUDA_VERSION);
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned) {
    if (device_count() == 0)
        return fail(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected");
    initialized = true;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    *count = device_count();
    return check_device(0);
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) { return check_device(*device = ordinal); }

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    snprintf(name, length, "Host stand-in");
    return check_device(device);
}

CUresult cuDeviceComputeCapability(int *major, int *minor, CUdevice device) {
    *major = capability() / 10;
    *minor = capability() % 10;
    return check_device(device);
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    switch (attribute) {
    // One multiprocessor keeps grids small, so that modest inputs go round the grid-stride loops.
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 1; break;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: *value = 32; break;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = 1024; break;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK: *value = 65536; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: *value = 49152; break;
    default: return cuda_host_unsupported();
    }
    return check_device(device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    if (const CUresult error = check_device(device))
        return error;
    *context = &primary[device];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) { return check_device(device); }

CUresult cuCtxCreate(CUcontext *context, CUctxCreateParams *, unsigned, CUdevice device) {
    if (const CUresult error = check_device(device))
        return error;
    return cuCtxPushCurrent(*context = new CUctx_st{device});
}

CUresult cuCtxDetach(CUcontext) { return cuCtxPopCurrent(nullptr); }

CUresult cuCtxPushCurrent(CUcontext context) {
    context_stack.push_back(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *popped) {
    return in_context([&] {
        if (popped)
            *popped = current_context();
        context_stack.pop_back();
        return CUDA_SUCCESS;
    });
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    *context = current_context();
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    if (current_context())
        context_stack.pop_back();
    return context ? cuCtxPushCurrent(context) : CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    return in_context([&] {
        *device = current_context()->device;
        return CUDA_SUCCESS;
    });
}
