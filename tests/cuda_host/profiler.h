// What PyCUDA needs of cudaProfiler.h, which NVIDIA's PyPI packages of nvcc lack. Nothing here calls it.
#pragma once

#include <cuda.h>

enum CUoutput_mode { CU_OUT_KEY_VALUE_PAIR, CU_OUT_CSV };

extern "C" {
CUresult cuProfilerInitialize(const char *, const char *, CUoutput_mode);
CUresult cuProfilerStart();
CUresult cuProfilerStop();
}
