// Acts as PyTorch's CUDA allocator does, where there is no GPU. With LIBRARY defined it is libc10_cuda.
#include <cuda.h>
#include <stdint.h>

#include "gpuctl.h"

void tensor(size_t bytes);

#ifdef LIBRARY
enum { SEGMENT = 1 << 20, CUDA_0 = 1 };

void report_block(uint64_t, int64_t, size_t, size_t, uint16_t) __asm__("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
void report_failure(int64_t, size_t, size_t, uint16_t) __asm__("_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE");

// Each tensor gets a new segment, of which it uses a part.
void tensor(size_t bytes) {
    static size_t allocated, reserved;
    size_t segment = bytes > SEGMENT ? bytes : SEGMENT;
    CUdeviceptr block;
    if (cuMemAlloc(&block, segment) && cuMemAlloc(&block, segment)) report_failure(bytes, allocated, reserved, CUDA_0);
    else report_block(block, bytes, allocated += bytes, reserved += segment, CUDA_0);
}
#else
int main(void) {
    CUcontext context;
    cuCtxCreate(&context, 0, 0);
    for (int step = 0; step < 5; step++) {
        tensor(512); // site: tensor
        gpuctl_step();
    }
    tensor(1ull << 40);
}
#endif
