// With LIBRARY, a function of NCCL's that allocates. Without, a program that calls it.
#include <cuda.h>

int ncclGroupStart(void);

#ifdef LIBRARY
int ncclGroupStart(void) { return cuMemAlloc(&(CUdeviceptr){0}, 1024); }
#else
int main(void) {
    CUcontext context;
    return cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) || ncclGroupStart();
}
#endif
