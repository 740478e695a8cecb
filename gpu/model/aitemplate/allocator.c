#include "_cgo_export.h"

// The virtual functions of a C++ AITemplateAllocator. The runtime never calls its two destructors.
static void *const methods[4] = {gpuctlAllocate, gpuctlFree};

uintptr_t gpuctl_allocator_methods(void) { return (uintptr_t)methods; }
