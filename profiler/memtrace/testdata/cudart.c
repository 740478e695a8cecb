// A user of the CUDA runtime. It exits 3 if the runtime does not start, as on a stand-in driver.
#include <stddef.h>
#include <unistd.h>

// These are from cuda_runtime_api.h, which needs the compiler's headers too.
int cudaMalloc(void **, size_t), cudaMallocHost(void **, size_t), cudaMallocAsync(void **, size_t, void *);
int cudaFree(void *), cudaFreeHost(void *), cudaFreeAsync(void *, void *), cudaDeviceSynchronize(void);

int main(void) {
    void *freed, *ordered, *pinned, *leaked;
    if (cudaMalloc(&freed, 64 << 20)) return 3;
    if (cudaMallocAsync(&ordered, 32 << 20, NULL) || cudaMallocHost(&pinned, 16 << 20)) return 4;
    if (cudaMalloc(&leaked, 8 << 20)) return 5; // site: leak
    // NVML is sampled meanwhile.
    sleep(1);
    return cudaFree(freed) || cudaFreeAsync(ordered, NULL) || cudaFreeHost(pinned) || cudaDeviceSynchronize();
}
