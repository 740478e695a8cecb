// The threads that run tasks. Go's scheduler never sees them, so it cannot pause or move one.
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "worker.h"

struct thread {
    struct pool *pool;
    pthread_t id;
    int index, cpu;
};

struct pool {
    struct team team;
    pthread_mutex_t lock;
    pthread_cond_t started, ended;
    struct task task;
    long tasks;
    int busy, count;
    bool closing;
    struct thread threads[];
};

// A sandbox may refuse, and then the thread runs unpinned.
static void pin(int cpu) {
    cpu_set_t *set = CPU_ALLOC(cpu + 1);
    if (!set) return;
    size_t size = CPU_ALLOC_SIZE(cpu + 1);
    CPU_ZERO_S(size, set);
    CPU_SET_S(cpu, size, set);
    sched_setaffinity(0, size, set);
    CPU_FREE(set);
}

static void *serve(void *argument) {
    struct thread *self = argument;
    struct pool *pool = self->pool;
    pin(self->cpu);
    pthread_mutex_lock(&pool->lock);
    for (long seen = 0;;) {
        while (pool->tasks == seen && !pool->closing) pthread_cond_wait(&pool->started, &pool->lock);
        if (pool->closing) break;
        seen = pool->tasks;
        struct task task = pool->task;
        if (self->index >= task.workers) continue;
        pthread_mutex_unlock(&pool->lock);
        gpuctl_work(&task, &pool->team, self->index);
        pthread_mutex_lock(&pool->lock);
        if (--pool->busy == 0) pthread_cond_signal(&pool->ended);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

struct pool *gpuctl_pool_open(const int32_t *cpus, int32_t count) {
    size_t size = (sizeof(struct pool) + count * sizeof(struct thread) + APART - 1) / APART * APART;
    struct pool *pool = aligned_alloc(APART, size);
    if (!pool) return NULL;
    memset(pool, 0, size);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->started, NULL);
    pthread_cond_init(&pool->ended, &monotonic);
    pthread_condattr_destroy(&monotonic);

    // New threads inherit the mask, so no signal handler ever runs inside a timed call.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = 0;
    while (pool->count < count && !failure) {
        struct thread *t = &pool->threads[pool->count];
        *t = (struct thread){.pool = pool, .index = pool->count, .cpu = cpus[pool->count]};
        failure = pthread_create(&t->id, NULL, serve, t);
        if (!failure) pool->count++;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!failure) return pool;
    gpuctl_pool_close(pool);
    errno = failure;
    return NULL;
}

void gpuctl_pool_close(struct pool *pool) {
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->started);
    pthread_mutex_unlock(&pool->lock);
    for (int i = 0; i < pool->count; i++) pthread_join(pool->threads[i].id, NULL);
    pthread_cond_destroy(&pool->started);
    pthread_cond_destroy(&pool->ended);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

void gpuctl_pool_start(struct pool *pool, const struct task *task) {
    pthread_mutex_lock(&pool->lock);
    atomic_store(&pool->team.aborted, false);
    atomic_store(&pool->team.calls_done, 0);
    pool->task = *task;
    pool->busy = task->workers;
    pool->tasks++;
    pthread_cond_broadcast(&pool->started);
    pthread_mutex_unlock(&pool->lock);
}

bool gpuctl_pool_wait(struct pool *pool, int64_t nanos) {
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    nanos += until.tv_nsec;
    until.tv_sec += nanos / 1000000000;
    until.tv_nsec = nanos % 1000000000;
    pthread_mutex_lock(&pool->lock);
    while (pool->busy && pthread_cond_timedwait(&pool->ended, &pool->lock, &until) != ETIMEDOUT) {
    }
    bool ended = !pool->busy;
    pthread_mutex_unlock(&pool->lock);
    return ended;
}

int32_t gpuctl_pool_calls_done(struct pool *pool) { return atomic_load(&pool->team.calls_done); }

void gpuctl_pool_abort(struct pool *pool) { atomic_store(&pool->team.aborted, true); }
