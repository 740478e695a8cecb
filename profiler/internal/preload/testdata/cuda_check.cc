// Compiles only if the tap's idea of the driver is that of NVIDIA's headers.
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <cudaTypedefs.h>

#include "cuda_calls.h"

#define SAME(a, b) static_assert((long)(a) == (long)(b), #a)
#define FIELD(ours, field, theirs, their_field) SAME(offsetof(struct ours, field), offsetof(theirs, their_field))
SAME(CUDA_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY);
SAME(CUDA_NOT_INITIALIZED, CUDA_ERROR_NOT_INITIALIZED);
SAME(CUDA_LOCATION_DEVICE, CU_MEM_LOCATION_TYPE_DEVICE);
SAME(CUDA_POINTER_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
SAME(CUDA_PER_THREAD_LOOKUP, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
SAME(CUDA_ARRAY_LAYERED_OR_CUBE, CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
SAME(CUDA_ARRAY_WITHOUT_MEMORY, CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING);
FIELD(cuda_array, channels, CUDA_ARRAY_DESCRIPTOR, NumChannels);
FIELD(cuda_array_3d, format, CUDA_ARRAY3D_DESCRIPTOR, Format);
FIELD(cuda_array_3d, flags, CUDA_ARRAY3D_DESCRIPTOR, Flags);
FIELD(cuda_properties, location, CUmemAllocationProp, location.type);
FIELD(cuda_properties, device, CUmemAllocationProp, location.id);

// Handles are integers in the tap, so what must agree is the number of parameters and the size of each.
template <class... Ours, class... Theirs> constexpr bool alike(int (*)(Ours...), CUresult (*)(Theirs...)) {
    return ((sizeof(Ours) == sizeof(Theirs)) && ...);
}
#define CHECK(symbol, name, since, per_thread, handler, parameters, arguments)                         \
    static_assert(alike((int (*) parameters) nullptr, (decltype(&symbol)) nullptr), #symbol); \
    static_assert(alike((int (*) parameters) nullptr, (PFN_##name##_v##since) nullptr), #name);
CUDA_CALLS(CHECK)
