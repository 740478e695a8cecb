#include <dlfcn.h>

#include "_cgo_export.h"

struct hook {
    int (*forward)(uintptr_t owner, char *name, uintptr_t *words);
    uintptr_t owner;
};

// Returns why it failed, or NULL. The library stays loaded, so that gpuctl's dlopen finds this copy.
char *gputest_attach(const char *path, uintptr_t owner) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    struct hook *hook = library ? dlsym(library, "gputest_hook") : NULL;
    if (!hook) return dlerror();
    *hook = (struct hook){gputestForward, owner};
    return NULL;
}
