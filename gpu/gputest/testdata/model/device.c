#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

#ifndef ON_GPU

bool device_start(void) { return true; }

void device_stop(void) {}

void device_enter(void) {}

// New memory holds NaNs, so that using it unwritten shows.
void *device_alloc(size_t bytes) { return bytes ? memset(malloc(bytes), 0xff, bytes) : NULL; }

void device_free(void *memory) { free(memory); }

bool device_copy(void *to, const void *from, size_t bytes, int, stream_t) { return !bytes || memcpy(to, from, bytes); }

bool device_wait(stream_t) { return true; }

stream_t device_new_stream(void) { return 0; }

void device_delete_stream(stream_t) {}

bool device_fma(float *out, const float *a, const float *b, const float *c, size_t count, size_t c_mask, stream_t) {
    for (size_t i = 0; i < count; i++) out[i] = fmaf(a[i], b[i & 3], c[i & c_mask]);
    return true;
}

stream_t device_begin_graph(void) { return 0; }

bool device_launch_graph(stream_t, stream_t) { return true; }

#else

#include <dlfcn.h>

#include "../../../internal/cuda/calls.h"

// This works in the caller's current context, which must be the primary one of GPU 0.
#define X(name, parameters, arguments) static CUresult(*name) parameters;
DRIVER_CALLS(X)
#undef X

static const char kernel_text[] =
    ".version 7.0\n.target sm_70\n.address_size 64\n"
    ".visible .entry step(.param .u64 out, .param .u64 a, .param .u64 b, .param .u64 c, .param .u64 bytes, .param .u64 mask) {\n"
    ".reg .u64 %p<6>, %i, %at;\n.reg .b32 %v<3>;\n.reg .pred %done;\n"
    "ld.param.u64 %p0, [out];\nld.param.u64 %p1, [a];\nld.param.u64 %p2, [b];\n"
    "ld.param.u64 %p3, [c];\nld.param.u64 %p4, [bytes];\nld.param.u64 %p5, [mask];\n"
    "mov.u64 %i, 0;\n"
    "next:\n"
    "setp.ge.u64 %done, %i, %p4;\n@%done ret;\n"
    "add.u64 %at, %p1, %i;\nld.global.b32 %v0, [%at];\n"
    "and.b64 %at, %i, 12;\nadd.u64 %at, %p2, %at;\nld.global.b32 %v1, [%at];\n"
    "and.b64 %at, %i, %p5;\nadd.u64 %at, %p3, %at;\nld.global.b32 %v2, [%at];\n"
    "fma.rn.f32 %v0, %v0, %v1, %v2;\n"
    "add.u64 %at, %p0, %i;\nst.global.b32 [%at], %v0;\n"
    "add.u64 %i, %i, 4;\nbra next;\n}\n";

static CUcontext context;
static CUmodule module;
static CUfunction kernel;
static int users;

bool device_start(void) {
    if (users) return ++users;
    const char *path = getenv("GPUCTL_CUDA_DRIVER");
    void *driver = dlopen(path ? path : "libcuda.so.1", RTLD_NOW);
    if (!driver) return false;
#define X(name, parameters, arguments) name = dlsym(driver, #name);
    DRIVER_CALLS(X)
#undef X
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0)) return false;
    users = 1;
    return !cuModuleLoadDataEx(&module, kernel_text, 0, NULL, NULL) && !cuModuleGetFunction(&kernel, module, "step");
}

void device_stop(void) {
    if (--users) return;
    cuModuleUnload(module);
    cuDevicePrimaryCtxRelease_v2(0);
}

void device_enter(void) { cuCtxPushCurrent_v2(context); }

void *device_alloc(size_t bytes) {
    CUdeviceptr address = 0;
    return bytes && !cuMemAlloc_v2(&address, bytes) ? (void *)address : NULL;
}

void device_free(void *memory) { cuMemFree_v2((CUdeviceptr)memory); }

bool device_copy(void *to, const void *from, size_t bytes, int kind, stream_t stream) {
    if (!bytes) return true;
    if (kind == ON_DEVICE) return !cuMemcpyDtoDAsync_v2((CUdeviceptr)to, (CUdeviceptr)from, bytes, stream);
    if (!device_wait(stream)) return false;
    if (kind == TO_HOST) return !cuMemcpyDtoH_v2(to, (CUdeviceptr)from, bytes);
    return !cuMemcpyHtoD_v2((CUdeviceptr)to, from, bytes) && device_wait(0);
}

bool device_wait(stream_t stream) { return !cuStreamSynchronize(stream); }

stream_t device_new_stream(void) {
    enum { NON_BLOCKING = 1 };
    CUstream stream = 0;
    cuStreamCreate(&stream, NON_BLOCKING);
    return stream;
}

void device_delete_stream(stream_t stream) { cuStreamDestroy_v2(stream); }

bool device_fma(float *out, const float *a, const float *b, const float *c, size_t count, size_t c_mask, stream_t stream) {
    size_t bytes = count * sizeof(float), mask = c_mask * sizeof(float);
    void *parameters[] = {&out, &a, &b, &c, &bytes, &mask};
    return !cuLaunchCooperativeKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, parameters);
}

stream_t device_begin_graph(void) {
    enum { RELAXED = 2 };
    stream_t capturing = device_new_stream();
    cuStreamBeginCapture_v2(capturing, RELAXED);
    return capturing;
}

bool device_launch_graph(stream_t capturing, stream_t stream) {
    CUgraph graph;
    CUgraphExec ready;
    return !cuStreamEndCapture(capturing, &graph) && !cuGraphInstantiateWithFlags(&ready, graph, 0) && !cuGraphLaunch(ready, stream) &&
           !cuGraphExecDestroy(ready) && !cuGraphDestroy(graph) && !cuStreamDestroy_v2(capturing);
}

#endif
