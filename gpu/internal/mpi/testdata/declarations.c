// Compiles only if our prototypes are mpi.h's, and exits 0 only if our numbers are.
#include <mpi.h>
#include <stddef.h>

#include "../abi.h"

#define X(name, parameters) int name parameters;
LIBRARY_CALLS(X)
#undef X

#ifdef OPEN_MPI
#define X(field, name, symbol, number) (void *)name == (void *)&symbol &&
enum { IN_PLACE = OPEN_MPI_IN_PLACE, TAG_WORD = OPEN_MPI_TAG_WORD };
#else
#define X(field, name, symbol, number) name == number &&
enum { IN_PLACE = MPICH_IN_PLACE, TAG_WORD = MPICH_TAG_WORD };
#endif

_Static_assert(offsetof(MPI_Status, MPI_TAG) == TAG_WORD * sizeof(int) && sizeof(MPI_Status) <= 8 * sizeof(int), "status");
_Static_assert(MPI_ANY_TAG == ANY_TAG && (int)MPI_THREAD_SERIALIZED == (int)THREAD_SERIALIZED, "constants");
_Static_assert(MPI_MAX_LIBRARY_VERSION_STRING <= TEXT_BYTES && MPI_MAX_ERROR_STRING <= TEXT_BYTES, "texts");
_Static_assert(sizeof(MPI_Request) <= sizeof(uintptr_t) && sizeof(MPI_Comm) <= sizeof(uintptr_t), "handles");

int main(void) { return !(LIBRARY_HANDLES(X) MPI_IN_PLACE == (void *)(intptr_t)IN_PLACE); }
