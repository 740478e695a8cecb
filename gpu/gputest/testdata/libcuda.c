// A stand-in for libcuda that hands every call to Go. It follows NVIDIA's cuda.h,
// so it compiles only if gpuctl's prototypes and numbers are the real ones.
#include <cuda.h>

// The header maps this name to a newer symbol, which older drivers lack.
#undef cuEventElapsedTime

#include "calls.h"

#define SAME(name, number) _Static_assert(name == number, #name)
SAME(CUDA_ERROR_INVALID_VALUE, 1);
SAME(CUDA_ERROR_OUT_OF_MEMORY, 2);
SAME(CUDA_ERROR_STUB_LIBRARY, 34);
SAME(CUDA_ERROR_NO_DEVICE, 100);
SAME(CUDA_ERROR_INVALID_PTX, 218);
SAME(CUDA_ERROR_JIT_COMPILER_NOT_FOUND, 221);
SAME(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 222);
SAME(CUDA_ERROR_JIT_COMPILATION_DISABLED, 223);
SAME(CUDA_ERROR_NOT_READY, 600);
SAME(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, 704);
SAME(CUDA_ERROR_LAUNCH_FAILED, 719);
SAME(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, 803);
SAME(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1);
SAME(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16);
SAME(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 38);
SAME(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75);
SAME(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76);
SAME(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, 95);
SAME(CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, 3);
SAME(CU_JIT_ERROR_LOG_BUFFER, 5);
SAME(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6);
SAME(CU_MEMHOSTALLOC_PORTABLE, 1);
SAME(CU_MEMHOSTALLOC_DEVICEMAP, 2);
SAME(CU_STREAM_NON_BLOCKING, 1);
SAME(CU_STREAM_CAPTURE_MODE_RELAXED, 2);
SAME(CU_EVENT_RECORD_EXTERNAL, 1);

// The test fills this in after loading the library.
struct {
    int (*forward)(uintptr_t owner, char *name, uintptr_t *words);
    uintptr_t owner;
} gputest_hook;

#define W (uintptr_t)
#define TEN_WORDS(a, b, c, d, e, f, g, h, i, j, ...) W a, W b, W c, W d, W e, W f, W g, W h, W i, W j
#define WORDS(...) TEN_WORDS(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0)

#define X(name, parameters, arguments)                                \
    CUresult name parameters {                                        \
        uintptr_t words[] = {WORDS arguments};                        \
        return gputest_hook.forward(gputest_hook.owner, #name, words); \
    }
DRIVER_CALLS(X)
