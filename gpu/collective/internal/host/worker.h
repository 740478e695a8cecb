// What the pool's threads do with a task.
#pragma once

#include <stdatomic.h>

#include "engine.h"

// What the workers of a task share while it runs.
struct team {
    _Alignas(APART) atomic_bool aborted;
    _Alignas(APART) atomic_int calls_done;
};

void gpuctl_work(const struct task *task, struct team *team, int worker);
