// Compiles only if the wrappers' idea of NCCL is that of NVIDIA's header.
#include <nccl.h>

#include <type_traits>

#include "nccl_calls.h"

#define SAME(a, b) static_assert((long)(a) == (long)(b), #a)
SAME(NCCL_SYSTEM_ERROR, ncclSystemError);
SAME(NCCL_IN_PROGRESS, ncclInProgress);
SAME(NCCL_NO_COLOR, NCCL_SPLIT_NOCOLOR);
SAME(NCCL_BUILT_IN_OPS, ncclNumOps);
SAME(sizeof(nccl_id), sizeof(ncclUniqueId));

#define NUMBER(type) OUR_##type,
enum { NCCL_TYPES(NUMBER) OUR_TYPES };
#define CHECK_TYPE(type) SAME(OUR_##type, type);
NCCL_TYPES(CHECK_TYPE)
SAME(OUR_TYPES, ncclNumTypes);

template <class... Ours, class... Theirs> constexpr bool alike(int (*)(Ours...), ncclResult_t (*)(Theirs...)) {
    return ((sizeof(Ours) == sizeof(Theirs) && std::is_pointer_v<Ours> == std::is_pointer_v<Theirs>) && ...);
}
#define CHECK(symbol, function, parameters, ...) static_assert(alike((int (*) parameters) nullptr, (decltype(&symbol)) nullptr), #symbol);
NCCL_CALLS(CHECK)
