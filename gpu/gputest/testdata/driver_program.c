// A user of the CUDA driver, for the tracer's tests: driver_program SCENARIO [ROUTE [COUNT]].
// ROUTE is linked, dlsym, cuGetProcAddress, or cuGetProcAddress-11 for that function's first form.
// Tests find the lines that end in a comment such as "site: leak".
#define _GNU_SOURCE
#include <cuda.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "gpuctl.h"

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(99)))
#define TEXT(symbol) #symbol
// CALL reaches a function by the route. cuda.h turns the name into its symbol, such as cuMemAlloc_v2.
#define FIND(name) ((__typeof__(name) *)find(#name, TEXT(name), name, 0))
#define CALL(name, ...) ((__typeof__(name) *)find(#name, TEXT(name), name, 0))(__VA_ARGS__)
#define DO(name, ...) CHECK(((__typeof__(name) *)find(#name, TEXT(name), name, 0))(__VA_ARGS__) == CUDA_SUCCESS)

enum { K = 1024 };
static const char *route = "linked";
static long count = 1000;
static void *library;
static CUcontext primary;

static void *find(const char *name, const char *symbol, void *linked, cuuint64_t flags) {
    void *found = NULL;
    if (!strcmp(route, "linked")) return linked;
    if (!strcmp(route, "dlsym")) return dlsym(library, symbol);
    if (!strcmp(route, "cuGetProcAddress-11")) {
        CUresult (*look_up)(const char *, void **, int, cuuint64_t) = dlsym(library, "cuGetProcAddress");
        CHECK(look_up(name, &found, 11030, flags) == CUDA_SUCCESS);
        return found;
    }
    // As the CUDA runtime does, this first asks the function for itself.
    __typeof__(cuGetProcAddress) *look_up = dlsym(library, "cuGetProcAddress_v2");
    CHECK(look_up("cuGetProcAddress", (void **)&look_up, 12000, 0, NULL) == CUDA_SUCCESS);
    CHECK(look_up(name, &found, 12000, flags, NULL) == CUDA_SUCCESS);
    return found;
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *, size_t, CUstream);

// Each size is another power of two, so a total says which blocks were counted.
static void every_kind(void) {
    CUdeviceptr plain, pitched, managed, ordered, pooled, per_thread, captured;
    void *pinned[2];
    size_t pitch;
    CUarray flat, solid;
    CUmipmappedArray pyramid;
    CUstream capturing = (CUstream)0xca;
    DO(cuMemAlloc, &plain, 1 * K);
    DO(cuMemAllocPitch, &pitched, &pitch, 500, 4, 4);
    DO(cuMemAllocAsync, &ordered, 4 * K, NULL);
    DO(cuArrayCreate, &flat, &(CUDA_ARRAY_DESCRIPTOR){32, 32, CU_AD_FORMAT_FLOAT, 2});
    DO(cuArray3DCreate, &solid, &(CUDA_ARRAY3D_DESCRIPTOR){16, 16, 8, CU_AD_FORMAT_HALF, 4, 0});
    DO(cuMipmappedArrayCreate, &pyramid, &(CUDA_ARRAY3D_DESCRIPTOR){4, 4, 0, CU_AD_FORMAT_UNSIGNED_INT8, 1, 0}, 9);
    DO(cuMemAllocAsync, &captured, 64 * K, capturing);
    DO(cuMemFreeAsync, captured, capturing);
    DO(cuMemAllocManaged, &managed, 128 * K, CU_MEM_ATTACH_GLOBAL);
    DO(cuMemAllocHost, &pinned[0], 256 * K);
    DO(cuMemHostAlloc, &pinned[1], 512 * K, 0);
    DO(cuMemAllocFromPoolAsync, &pooled, 1024 * K, NULL, NULL);
    __typeof__(cuMemAllocAsync) *ptsz = find("cuMemAllocAsync", "cuMemAllocAsync_ptsz", cuMemAllocAsync_ptsz, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    CHECK(ptsz(&per_thread, 2048 * K, NULL) == CUDA_SUCCESS);

    DO(cuMemFree, plain), DO(cuMemFree, pitched), DO(cuMemFree, managed), DO(cuMemFree, per_thread);
    DO(cuMemFreeAsync, ordered, NULL), DO(cuMemFreeAsync, pooled, NULL);
    DO(cuArrayDestroy, flat), DO(cuArrayDestroy, solid), DO(cuMipmappedArrayDestroy, pyramid);
    DO(cuMemFreeHost, pinned[0]), DO(cuMemFreeHost, pinned[1]);
}

static void virtual_memory(void) {
    CUmemAllocationProp where = {.location = {CU_MEM_LOCATION_TYPE_DEVICE, 1}};
    CUmemGenericAllocationHandle handle[4], again, imported;
    CUdeviceptr base = 1ull << 50;
    for (int i = 0; i < 2; i++) {
        DO(cuMemCreate, &handle[i], K << i, &where, 0);
        DO(cuMemMap, base + i * K, K << i, 0, handle[i], 0);
        DO(cuMemRelease, handle[i]);
    }
    gpuctl_report_tensor(base + K + 5, "mapped");
    DO(cuMemRetainAllocationHandle, &again, (void *)(base + K + 5));
    DO(cuMemCreate, &handle[2], 4 * K, &where, 0);
    // The first block goes, and the second stays for its retained handle.
    DO(cuMemUnmap, base, 3 * K);
    DO(cuMemCreate, &handle[3], 8 * K, &where, 0); // site: virtual
    DO(cuMemRelease, again), DO(cuMemRelease, handle[2]);
    DO(cuMemMap, base, 8 * K, 0, handle[3], 0), DO(cuMemRelease, handle[3]);
    DO(cuMemImportFromShareableHandle, &imported, NULL, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR), DO(cuMemRelease, imported);
}

static void release_primary(void) { DO(cuDevicePrimaryCtxRelease, 0); }

static void contexts(void) {
    CUdeviceptr block;
    CUcontext own, other;
    DO(cuCtxCreate, &own, 0, 1), DO(cuMemAlloc, &block, 1 * K), DO(cuCtxDestroy, own);
    DO(cuDevicePrimaryCtxRetain, &other, 1), DO(cuDevicePrimaryCtxRetain, &other, 1), DO(cuCtxSetCurrent, other);
    DO(cuMemAlloc, &block, 2 * K), DO(cuDevicePrimaryCtxReset, 1);
    DO(cuMemAlloc, &block, 4 * K), DO(cuDevicePrimaryCtxRelease, 1);
    DO(cuMemAlloc, &block, 8 * K), DO(cuDevicePrimaryCtxRelease, 1);
    DO(cuCtxSetCurrent, primary);
    DO(cuMemAlloc, &block, 16 * K); // site: before exit
    atexit(release_primary);
}

static void *churn(void *unused) {
    __typeof__(cuMemAlloc) *allocate = FIND(cuMemAlloc);
    __typeof__(cuMemFree) *release = FIND(cuMemFree);
    DO(cuCtxSetCurrent, primary);
    for (long i = 0; i < count; i++) {
        CUdeviceptr block;
        errno = 0;
        CHECK(allocate(&block, K) == CUDA_SUCCESS && errno == EDOM);
        errno = 0;
        CHECK(release(block) == CUDA_SUCCESS && errno == EDOM);
    }
    return unused;
}

static void threads(void) {
    pthread_t all[16];
    for (int i = 0; i < 16; i++) CHECK(pthread_create(&all[i], NULL, churn, NULL) == 0);
    for (int i = 0; i < 16; i++) pthread_join(all[i], NULL);
}

static void forks(void) {
    CUdeviceptr inherited, block;
    DO(cuMemAlloc, &inherited, 1 * K);
    pid_t child = fork();
    if (child == 0) {
        DO(cuMemFree, inherited);
        DO(cuMemAlloc, &block, 2 * K); // site: child
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    DO(cuMemAlloc, &block, 4 * K), DO(cuMemFree, block), DO(cuMemFree, inherited);
}

static inline __attribute__((always_inline)) CUdeviceptr leak(void) {
    CUdeviceptr block;
    DO(cuMemAlloc, &block, 3 * K); // site: leak
    return block;
}

static void steps(void) {
    CUdeviceptr weights, previous = 0;
    DO(cuMemAlloc, &weights, 64 * K);
    for (int step = 1; step <= 10; step++) {
        CUdeviceptr block;
        DO(cuMemAlloc, &block, K);
        if (previous) DO(cuMemFree, previous);
        previous = block;
        gpuctl_report_tensor(leak(), "=cache<b>");
        gpuctl_step();
    }
    gpuctl_report_tensor(weights + 100, "weights");
    DO(cuMemFree, weights), DO(cuMemFree, previous);
}

static void faults(void) {
    CUdeviceptr blocks[12], block;
    for (int i = 0; i < 12; i++) DO(cuMemAlloc, &blocks[i], (12 - i) * K);
    for (int i = 1; i <= 3; i++) CHECK(CALL(cuMemAlloc, &block, (size_t)i << 40) == CUDA_ERROR_OUT_OF_MEMORY); // site: too much
    for (int i = 0; i < 12; i++) DO(cuMemFree, blocks[i]);
    CHECK(CALL(cuMemFree, blocks[0]) == CUDA_ERROR_INVALID_VALUE); // site: twice
    gpuctl_report_tensor(blocks[0], "gone");

    CUresult (*ancient)(unsigned *, unsigned);
    unsigned narrow[2] = {0, 7};
    CHECK(cuGetProcAddress("cuMemAlloc", (void **)&ancient, 3000, 0, NULL) == CUDA_SUCCESS && !ancient(narrow, 1) && narrow[1] == 7);
    CHECK(cuGetProcAddress("cuMemFreeNothing", (void **)&ancient, 12000, 0, NULL) == CUDA_ERROR_NOT_FOUND && !ancient);
}

// hold keeps a block until its input ends.
static void hold(void) {
    leak();
    printf("holding %d\n", getpid());
    fflush(stdout);
    while (getchar() != EOF) continue;
}

static void killed(void) {
    churn(NULL), leak();
    raise(SIGKILL);
}

// timed prints the nanoseconds for an event under 20 frames. With the route malloc it calls that, for other tracers.
static __attribute__((noinline)) void timed(int depth) {
    if (depth < 16) {
        timed(depth + 1);
        return;
    }
    bool heap = !strcmp(route, "malloc");
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (long i = 0; i < count; i++) {
        CUdeviceptr block;
        void *volatile memory;
        if (heap) memory = malloc(64 + i % 512), free(memory);
        else cuMemAlloc(&block, 64 + i % 512), cuMemFree(block);
    }
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("ns/event %f\n", ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / (2 * count));
}

static void rolling(void) {
    static CUdeviceptr blocks[10000];
    for (long i = 0; i < count; i++) {
        CUdeviceptr *block = &blocks[i * 7919 % 10000];
        if (*block) cuMemFree(*block);
        cuMemAlloc(block, 64 + i % 512);
        gpuctl_report_tensor(*block, i % 2 ? "odd" : "even");
        if (i % 1000 == 0) gpuctl_step();
    }
}

static void speed(void) { timed(1); }
static void many(void) { churn(NULL); }

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {
        {"kinds", every_kind}, {"virtual", virtual_memory}, {"contexts", contexts}, {"threads", threads}, {"fork", forks}, {"steps", steps},
        {"faults", faults}, {"hold", hold}, {"killed", killed}, {"speed", speed}, {"many", many}, {"rolling", rolling},
    };
    if (argc > 2) route = argv[2];
    if (argc > 3) count = atol(argv[3]);
    CHECK(argc > 1 && (library = dlopen("libcuda.so.1", RTLD_NOW)));
    DO(cuInit, 0), DO(cuDevicePrimaryCtxRetain, &primary, 0), DO(cuCtxSetCurrent, primary);
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
        if (!strcmp(argv[1], scenarios[i].name)) return scenarios[i].run(), 0;
    CHECK(!"a known scenario");
}
