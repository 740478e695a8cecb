// A stand-in for libcuda with two GPUs, for programs that only allocate. It follows NVIDIA's cuda.h.
// Like the driver, it hands a freed address out again at once, and refuses to free what is not alive.
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// A request above LARGEST fails. Blocks lie that far apart.
#define LARGEST (1ull << 32)
#define CAPTURING_STREAM ((CUstream)0xca)
enum { MOST_BLOCKS = 1 << 14, DEVICES = 2 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned spare[MOST_BLOCKS], spares, used;
static char alive[MOST_BLOCKS];
static int device_of[MOST_BLOCKS], retained[DEVICES];
static __thread CUcontext current;
static __thread CUmemGenericAllocationHandle last_mapped;

// A context's number holds its device in the lowest bit.
static int device_in(CUcontext context) { return (uintptr_t)context & 1; }

static CUresult take(void *out, size_t bytes, int device) {
    // The tests check that errno comes through the tracer.
    errno = EDOM;
    if (bytes > LARGEST) return CUDA_ERROR_OUT_OF_MEMORY;
    pthread_mutex_lock(&lock);
    unsigned block = spares ? spare[--spares] : ++used;
    if (block >= MOST_BLOCKS) abort();
    alive[block] = 1, device_of[block] = device;
    pthread_mutex_unlock(&lock);
    *(CUdeviceptr *)out = block * LARGEST;
    return CUDA_SUCCESS;
}

static CUresult take_here(void *out, size_t bytes) { return current ? take(out, bytes, device_in(current)) : CUDA_ERROR_INVALID_CONTEXT; }

static CUresult give(CUdeviceptr address) {
    errno = EDOM;
    CUdeviceptr block = address / LARGEST;
    pthread_mutex_lock(&lock);
    int valid = block < MOST_BLOCKS && alive[block];
    if (valid) alive[block] = 0, spare[spares++] = block;
    pthread_mutex_unlock(&lock);
    return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

#pragma GCC diagnostic ignored "-Wunused-parameter"

CUresult cuInit(unsigned flags) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }
CUresult cuGetExportTable(const void **table, const CUuuid *id) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuDeviceGetName(char *name, int room, CUdevice device) { return snprintf(name, room, "Simulated GPU"), CUDA_SUCCESS; }
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) { return *uuid = (CUuuid){.bytes[15] = device}, CUDA_SUCCESS; }

CUresult cuCtxCreate(CUcontext *out, unsigned flags, CUdevice device) {
    static uintptr_t created;
    return current = *out = (CUcontext)(0x1000 + 2 * ++created + device), CUDA_SUCCESS;
}
CUresult cuCtxDestroy(CUcontext context) { return context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }
CUresult cuCtxSetCurrent(CUcontext context) { return current = context, CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext *out) { return errno = ERANGE, *out = current, CUDA_SUCCESS; }
CUresult cuCtxGetDevice(CUdevice *out) { return *out = device_in(current), current ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device) { return retained[device]++, *out = (CUcontext)(0x100ul + device), CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRelease(CUdevice device) { return retained[device]--, CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxReset(CUdevice device) { return CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) { return *active = retained[device] > 0, CUDA_SUCCESS; }

CUresult cuMemAlloc(CUdeviceptr *out, size_t bytes) { return take_here(out, bytes); }
CUresult cuMemAllocManaged(CUdeviceptr *out, size_t bytes, unsigned flags) { return take_here(out, bytes); }
CUresult cuMemAllocHost(void **out, size_t bytes) { return take_here(out, bytes); }
CUresult cuMemHostAlloc(void **out, size_t bytes, unsigned flags) { return take_here(out, bytes); }
CUresult cuMemAllocPitch(CUdeviceptr *out, size_t *pitch, size_t width, size_t height, unsigned element) {
    return *pitch = (width + 511) / 512 * 512, take_here(out, *pitch * height);
}
CUresult cuMemFreeHost(void *block) { return give((CUdeviceptr)block); }
CUresult cuMemFree(CUdeviceptr address) {
    CUresult result = give(address);
    // With several threads, another gets the chance to take the address before this call returns.
    if (address == 2 * LARGEST) sched_yield();
    return result;
}

CUresult cuArrayCreate(CUarray *out, const CUDA_ARRAY_DESCRIPTOR *shape) { return take_here(out, 1); }
CUresult cuArray3DCreate(CUarray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape) { return take_here(out, 1); }
CUresult cuMipmappedArrayCreate(CUmipmappedArray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) { return take_here(out, 1); }
CUresult cuArrayDestroy(CUarray array) { return give((CUdeviceptr)array); }
CUresult cuMipmappedArrayDestroy(CUmipmappedArray array) { return give((CUdeviceptr)array); }

// Every pool is on GPU 1. The per-thread form allocates there too, so that a test can tell which ran.
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) { return *status = stream == CAPTURING_STREAM, CUDA_SUCCESS; }
CUresult cuMemAllocAsync(CUdeviceptr *out, size_t bytes, CUstream stream) { return take_here(out, bytes); }
CUresult cuMemAllocAsync_ptsz(CUdeviceptr *out, size_t bytes, CUstream stream) { return take(out, bytes, 1); }
CUresult cuMemAllocFromPoolAsync(CUdeviceptr *out, size_t bytes, CUmemoryPool pool, CUstream stream) { return take(out, bytes, 1); }
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) { return give(address); }
CUresult cuPointerGetAttribute(void *out, CUpointer_attribute which, CUdeviceptr address) {
    if (which != CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) return CUDA_ERROR_INVALID_VALUE;
    return *(int *)out = device_of[address / LARGEST], CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *out, size_t bytes, const CUmemAllocationProp *where, unsigned long long flags) {
    return take(out, bytes, where->location.id);
}
CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *out, void *shared, CUmemAllocationHandleType type) { return take(out, 1, 0); }
CUresult cuMemRelease(CUmemGenericAllocationHandle handle) { return CUDA_SUCCESS; }
CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle, unsigned long long flags) {
    return last_mapped = handle, CUDA_SUCCESS;
}
CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) { return address ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }
CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *out, void *address) { return *out = last_mapped, CUDA_SUCCESS; }

// The driver finds its own functions without dlsym, which the tracer wraps.
static void *own(const char *name, const char *suffix) {
    static void *self, *(*find)(void *, const char *);
    if (!find) self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), find = dlsym(dlopen("libc.so.6", RTLD_LAZY), "dlsym");
    char symbol[128];
    snprintf(symbol, sizeof symbol, "%s%s", name, suffix);
    return find(self, symbol);
}

static CUresult ancient_alloc(unsigned *out, unsigned bytes) { return *out = 32, CUDA_SUCCESS; }

CUresult cuGetProcAddress(const char *name, void **out, int version, cuuint64_t flags, CUdriverProcAddressQueryResult *status) {
    *out = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM ? own(name, "_ptsz") : NULL;
    if (!strcmp(name, "cuMemAlloc") && version < 3020) *out = ancient_alloc;
    if (!*out && (version >= 12000 || strcmp(name, "cuGetProcAddress"))) *out = own(name, "_v2");
    if (!*out) *out = own(name, "");
    if (status) *status = *out ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return *out ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

#undef cuGetProcAddress
CUresult cuGetProcAddress(const char *name, void **out, int version, cuuint64_t flags) { return cuGetProcAddress_v2(name, out, version, flags, NULL); }
