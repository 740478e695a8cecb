#include "hooks.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

static const struct family *const families[] = {&cuda_family, &nccl_family};

typedef void *dlsym_function(void *, const char *);

// glibc scopes RTLD_NEXT and RTLD_DEFAULT by the return address, so the real dlsym must be jumped to.
// This asks choose_dlsym where to go, with the arguments kept.
#if defined(__x86_64__)
#define OLDEST_DLSYM "GLIBC_2.2.5"
#define DLSYM_BODY \
    "endbr64; push %rdi; .cfi_adjust_cfa_offset 8; push %rsi; .cfi_adjust_cfa_offset 8; push %rsi; .cfi_adjust_cfa_offset 8\n" \
    "call choose_dlsym\n" \
    "pop %rsi; .cfi_adjust_cfa_offset -8; pop %rsi; .cfi_adjust_cfa_offset -8; pop %rdi; .cfi_adjust_cfa_offset -8\n" \
    "jmp *%rax\n"
#elif defined(__aarch64__)
#define OLDEST_DLSYM "GLIBC_2.17"
#define DLSYM_BODY \
    "hint 34; stp x29, x30, [sp, -32]!; .cfi_adjust_cfa_offset 32; .cfi_rel_offset x30, 8; stp x0, x1, [sp, 16]\n" \
    "bl choose_dlsym\n" \
    "mov x16, x0; ldp x0, x1, [sp, 16]; ldp x29, x30, [sp], 32; .cfi_adjust_cfa_offset -32; .cfi_restore x30\n" \
    "br x16\n"
#else
#error "tracing needs amd64 or arm64"
#endif
__asm__(".pushsection .text; .balign 16; .globl dlsym; .type dlsym, %function\n"
        "dlsym: .cfi_startproc\n" DLSYM_BODY ".cfi_endproc; .size dlsym, . - dlsym; .popsection");

static dlsym_function *real_dlsym(void) {
    static dlsym_function *real;
    if (!LOAD(real)) STORE(real, (dlsym_function *)dlvsym(RTLD_NEXT, "dlsym", OLDEST_DLSYM));
    return real;
}

// find_in keeps the library open if it has the symbol, so that the function stays valid.
static void *find_in(const char *name, const char *symbol) {
    void *library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD), *found = library ? real_dlsym()(library, symbol) : NULL;
    if (library && !found) dlclose(library);
    dlerror();
    return found;
}

void *find_real(void **cache, const char *soname, const char *symbol) {
    void *real = LOAD(*cache);
    if (real) return real;
    int saved = errno;
    real = real_dlsym()(RTLD_NEXT, symbol);
    // RTLD_NEXT misses what Python's extensions load.
    if (!real && soname) real = find_in(soname, symbol);
    dlerror();
    STORE(*cache, real);
    errno = saved;
    return real;
}

void *find_beside(void *function, const char *symbol) {
    Dl_info info;
    return dladdr(function, &info) ? find_in(info.dli_fname, symbol) : NULL;
}

struct nth_library {
    int skip;
    char path[PATH_MAX];
};

// The path is copied out, since calling dlopen from here could deadlock.
static int name_library(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    struct nth_library *library = data;
    return library->skip-- == 0 && snprintf(library->path, sizeof library->path, "%s", info->dlpi_name) >= 0;
}

// Any library can hold the function: RCCL, a wheel's renamed copy, or one that embeds NCCL.
static __attribute__((noinline)) void *find_anywhere(const struct hook *hook) {
    int saved = errno;
    void *real = NULL;
    struct nth_library library;
    for (int n = 1; !real && (library.skip = n, dl_iterate_phdr(name_library, &library)); n++)
        if ((real = find_in(library.path, hook->symbol)) == hook->exported) real = NULL;
    errno = saved;
    return real;
}

void *hook_find(struct hook *hook, const char *soname) {
    void *real = find_real(&hook->linked, soname, hook->symbol);
    if (!real && (real = find_anywhere(hook))) STORE(hook->linked, real);
    return real;
}

void *hook_wrap(struct hook *hook, void *real, enum tap tap) {
    if (real == hook->exported) return real;
    for (int i = 0; i < WRAPPERS; i++)
        if (real == hook->wrappers[i]) return real;
    if (!trace_begin()) return real;
    int slot = 0;
    while (slot < WRAPPERS && hook->reals[slot] && (hook->reals[slot] != real || hook->taps[slot] != tap)) slot++;
    if (slot < WRAPPERS) {
        hook->reals[slot] = real, hook->taps[slot] = tap;
        trace_header()->lookups[tap]++;
    } else {
        trace_flag(FLAG_MISSED_LOOKUP);
    }
    trace_end();
    return slot < WRAPPERS ? hook->wrappers[slot] : real;
}

static struct hook *find_hook(const char *symbol, const struct family **family) {
    for (size_t f = 0; f < LENGTH(families); f++) {
        *family = families[f];
        for (size_t h = 0; h < families[f]->count; h++) {
            struct hook *hook = families[f]->hooks[h];
            if (symbol[0] == hook->symbol[0] && !strcmp(symbol, hook->symbol)) return hook;
        }
    }
    return NULL;
}

static void *wrapping_dlsym(void *handle, const char *symbol) {
    const struct family *family;
    struct hook *hook = find_hook(symbol, &family);
    void *found = real_dlsym()(handle, symbol);
    if (found == hook->exported && !hook_find(hook, family->soname)) {
        // A program that probes for the library must not find it in this one. Failing again sets dlerror.
        void *volatile nothing = real_dlsym()(RTLD_NEXT, symbol);
        return nothing;
    }
    // A global look-up that finds another preloaded function reaches the exported wrapper through it.
    if (!found || handle == RTLD_DEFAULT || !trace_wants(family->group)) return found;
    return hook_wrap(hook, found, TAP_DLSYM);
}

__attribute__((used)) dlsym_function *choose_dlsym(void *handle, const char *symbol) {
    const struct family *family;
    return handle != RTLD_NEXT && symbol && find_hook(symbol, &family) ? wrapping_dlsym : real_dlsym();
}
