#include "post.h"

static bool lock(struct post *post) {
    return !__atomic_load_n(&post->locked, __ATOMIC_RELAXED) && !__atomic_exchange_n(&post->locked, true, __ATOMIC_ACQUIRE);
}

static void unlock(struct post *post) { __atomic_store_n(&post->locked, false, __ATOMIC_RELEASE); }

int64_t gpuctl_post_send(struct post *post, const struct step *s, uintptr_t data, int64_t bytes) {
    if (!lock(post)) return 0;
    int64_t ticket = 0;
    if (post->started - post->ended < MOST_SENDS) {
        post->transport->send(post->transport, data, bytes, s->process, s->tag, s->confirmed, &post->sends[post->started % MOST_SENDS]);
        ticket = ++post->started;
    }
    unlock(post);
    return ticket;
}

bool gpuctl_post_sent(struct post *post, int64_t ticket) { return __atomic_load_n(&post->ended, __ATOMIC_ACQUIRE) >= ticket; }

static bool begin_receive(struct transport *t, struct sender *from, uint32_t flag) {
    int tag = t->probe(t, from->process);
    if (tag < 0) return false;
    struct parcel *p = from->open = &from->parcels[tag];
    int64_t at = span_of_turn(&p->step, p->arrived++ % p->step.turns, &from->bytes);
    from->target = p->step.operands ? address_of(&p->step.operands[1], flag, at) : NULL;
    t->receive(t, (uintptr_t)(p->packets ? from->staging : from->target), from->bytes, from->process, tag, &from->request);
    return true;
}

static void deliver(struct sender *from, const struct kernels *kernels) {
    // MPI may write a flag before its data, or half of either, while a block polls.
    if (from->open->packets) kernels->reduce[UINT32][SUM](&from->staging, 1, &from->target, 1, 0, from->bytes);
    if (from->open->step.given) __atomic_fetch_add(from->open->step.given, 1, __ATOMIC_RELEASE);
    from->open = NULL;
    from->left--;
}

bool gpuctl_post_serve(struct post *post, const struct kernels *kernels, uint32_t flag, bool *quiet) {
    *quiet = false;
    if (!lock(post)) return false;
    struct transport *t = post->transport;
    bool moved = false;
    for (; post->ended < post->started && t->done(t, &post->sends[post->ended % MOST_SENDS]); moved = true) {
        __atomic_store_n(&post->ended, post->ended + 1, __ATOMIC_RELEASE);
    }
    *quiet = post->ended == post->started;
    for (struct sender *from = post->senders; from < post->senders + post->sender_count; from++) {
        if (from->flag != flag) {
            from->flag = flag;
            from->left = from->per_call;
        }
        for (; from->left && (from->open || begin_receive(t, from, flag)) && t->done(t, &from->request); moved = true) deliver(from, kernels);
        *quiet &= from->left == 0;
    }
    unlock(post);
    return moved;
}
