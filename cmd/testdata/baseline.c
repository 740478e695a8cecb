// What the host engine is held against: a two-rank, in-place float32 allreduce on freshly
// written data. It prints the median microseconds for each size in bytes that it is given.
// With -DUSE_MPI it calls MPI_Allreduce. Otherwise two pinned threads run a fused loop.
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

enum { UNTIMED = 5, MOST_TIMED = 500, HUGE_PAGE = 1 << 21 };

static int size_count;
static char **sizes;

#ifdef USE_MPI
#include <mpi.h>

static void line_up(int rank) { MPI_Barrier(MPI_COMM_WORLD); }

static void allreduce(int rank, float *own, long elements) {
    MPI_Allreduce(MPI_IN_PLACE, own, elements, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static double slower(int rank, double micros) {
    MPI_Allreduce(MPI_IN_PLACE, &micros, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return micros;
}

static void share(int rank, float *own) {}
#else
#include <pthread.h>
#include <sched.h>

static struct {
    _Alignas(128) long visits;
    _Alignas(128) float *data;
    _Alignas(128) double micros;
} ranks[2];

static void line_up(int rank) {
    static _Thread_local long visits;
    __atomic_store_n(&ranks[rank].visits, ++visits, __ATOMIC_RELEASE);
    while (__atomic_load_n(&ranks[!rank].visits, __ATOMIC_ACQUIRE) < visits) continue;
}

static void allreduce(int rank, float *restrict own, long elements) {
    float *restrict other = ranks[!rank].data;
    line_up(rank);
#pragma GCC ivdep
    for (long i = rank * elements / 2; i < (rank + 1) * elements / 2; i++) other[i] = own[i] += other[i];
    line_up(rank);
}

static double slower(int rank, double micros) {
    ranks[rank].micros = micros;
    line_up(rank);
    return micros > ranks[!rank].micros ? micros : ranks[!rank].micros;
}

static void share(int rank, float *own) {
    ranks[rank].data = own;
    line_up(rank);
}
#endif

static long nanos(void) {
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    return clock.tv_sec * 1000000000 + clock.tv_nsec;
}

static int by_value(const void *x, const void *y) { return *(const double *)x < *(const double *)y ? -1 : 1; }

static void measure(int rank, long bytes) {
    long room = bytes / HUGE_PAGE * HUGE_PAGE + HUGE_PAGE, elements = bytes / sizeof(float), timed = (256 << 20) / bytes;
    timed = timed < 20 ? 20 : timed > MOST_TIMED ? MOST_TIMED : timed;
    float *own = aligned_alloc(HUGE_PAGE, room);
    madvise(own, room, MADV_HUGEPAGE);
    share(rank, own);
    double samples[UNTIMED + MOST_TIMED];
    for (int call = 0; call < UNTIMED + timed; call++) {
        for (long i = 0; i < elements; i++) own[i] = call + rank;
        line_up(rank);
        long start = nanos();
        allreduce(rank, own, elements);
        samples[call] = slower(rank, (nanos() - start) / 1e3);
        if (own[0] != 2 * call + 1 || own[elements - 1] != 2 * call + 1) abort();
    }
    qsort(samples + UNTIMED, timed, sizeof *samples, by_value);
    if (rank == 0) printf("%f\n", samples[UNTIMED + timed / 2]);
    free(own);
}

static void measure_all(int rank) {
    for (int i = 0; i < size_count; i++) measure(rank, atol(sizes[i]));
}

#ifdef USE_MPI
static void run(void) {
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    measure_all(rank);
    MPI_Finalize();
}
#else
static cpu_set_t allowed;

static void *pinned(void *rank) {
    int cpu = -1;
    for (long passed = 0; passed <= (long)rank; passed += CPU_ISSET(cpu, &allowed) != 0) cpu++;
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    sched_setaffinity(0, sizeof only, &only);
    measure_all((long)rank);
    return NULL;
}

static void run(void) {
    pthread_t second;
    if (sched_getaffinity(0, sizeof allowed, &allowed) || CPU_COUNT(&allowed) < 2) exit(1);
    pthread_create(&second, NULL, pinned, (void *)1);
    pinned(NULL);
    pthread_join(second, NULL);
}
#endif

int main(int argc, char **argv) {
    size_count = argc - 1;
    sizes = argv + 1;
    run();
}
