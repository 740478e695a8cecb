// Wraps a library's functions, whether they are linked, found by dlsym, or handed out by the library itself.
#pragma once
#include "trace.h"

// One name can stand for several real functions, such as a shim's and the driver's. Each gets a wrapper of its own.
enum { WRAPPERS = 4 };

struct hook {
    const char *symbol;
    void *exported, *wrappers[WRAPPERS];
    void *linked, *reals[WRAPPERS];
    enum tap taps[WRAPPERS];
};

// The hooks of one library. hooks.c lists the families.
struct family {
    enum group group;
    const char *soname;
    struct hook *const *hooks;
    size_t count;
};

extern const struct family cuda_family, nccl_family;

// hook_find returns the function that a linked call would have reached without this library, or NULL.
void *hook_find(struct hook *hook, const char *soname);

// hook_wrap returns what to hand out in place of a real function.
void *hook_wrap(struct hook *hook, void *real, enum tap tap);

// Only the outermost wrapped call of a thread is recorded, so a function that calls another counts once.
// Each family's file has its own, since what NCCL allocates through the driver must be seen.
static THREAD_LOCAL __attribute__((unused)) bool in_hook;

// AND continues a list with one that may be empty.
#define AND(...) , ##__VA_ARGS__

#define HOOK_CALL(handler, parameters, arguments, real, tap) \
    int (*call) parameters = real;                           \
    if (in_hook) return call arguments;                      \
    in_hook = true;                                          \
    int result = handler(call, tap AND arguments);           \
    in_hook = false;                                         \
    return result;

#define HOOK_WRAPPER(name, handler, parameters, arguments, n) \
    static int name##_##n parameters { HOOK_CALL(handler, parameters, arguments, name##_hook.reals[n], name##_hook.taps[n]) }

// DEFINE_HOOK exports a function, and defines name_hook. The handler gets the real function, the tap, and the arguments.
// If the library is absent, the function returns the given code.
#define DEFINE_HOOK(soname, absent, name, handler, parameters, arguments)         \
    static struct hook name##_hook;                                               \
    HOOK_WRAPPER(name, handler, parameters, arguments, 0)                         \
    HOOK_WRAPPER(name, handler, parameters, arguments, 1)                         \
    HOOK_WRAPPER(name, handler, parameters, arguments, 2)                         \
    HOOK_WRAPPER(name, handler, parameters, arguments, 3)                         \
    EXPORT int name parameters {                                                  \
        void *real = LOAD(name##_hook.linked) ?: hook_find(&name##_hook, soname); \
        if (!real) return absent;                                                 \
        HOOK_CALL(handler, parameters, arguments, real, TAP_LINKED)               \
    }                                                                             \
    static struct hook name##_hook = {.symbol = #name, .exported = name, .wrappers = {name##_0, name##_1, name##_2, name##_3}};
