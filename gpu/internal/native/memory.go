package native

// #include <stdlib.h>
import "C"

import "unsafe"

// Arena owns C memory, for what a library points to or keeps.
type Arena struct{ blocks []unsafe.Pointer }

// Zeros returns the address of new, zeroed memory.
func (a *Arena) Zeros(bytes int) uintptr {
	block := C.malloc(C.size_t(max(bytes, 1)))
	a.blocks = append(a.blocks, block)
	clear(unsafe.Slice((*byte)(block), bytes))
	return uintptr(block)
}

// Put copies values, which hold no Go pointers, into an arena.
func Put[T any](a *Arena, values ...T) uintptr {
	var one T
	address := a.Zeros(len(values) * int(unsafe.Sizeof(one)))
	copy(View[T](address, len(values)), values)
	return address
}

// String returns the address of a C string.
func (a *Arena) String(text string) uintptr { return Put(a, append([]byte(text), 0)...) }

// Free frees all of the memory. The arena can then be used again.
func (a *Arena) Free() {
	for _, block := range a.blocks {
		C.free(block)
	}
	a.blocks = nil
}

func pointer(address uintptr) unsafe.Pointer { return *(*unsafe.Pointer)(unsafe.Pointer(&address)) }

// View returns C memory as a slice, without copying it.
func View[T any](address uintptr, length int) []T {
	return unsafe.Slice((*T)(pointer(address)), length)
}

// String copies a C string. A null one is empty.
func String(address uintptr) string { return C.GoString((*C.char)(pointer(address))) }

// Adopt takes over another arena's memory.
func (a *Arena) Adopt(other *Arena) { a.blocks, other.blocks = append(a.blocks, other.blocks...), nil }
