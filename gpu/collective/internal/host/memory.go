package host

import (
	"bytes"
	"fmt"
	"io"
	"unsafe"

	"golang.org/x/sys/unix"

	"gpuctl/gpu/collective/internal/backend"
	"gpuctl/plans/program"
)

const (
	pageBytes     = 4 << 10
	hugePageBytes = 2 << 20
	// hugeFromBytes is where TLB misses and cache conflicts between small pages start to show.
	hugeFromBytes = 128 << 10
)

// memory is a private mapping, outside Go's heap.
type memory struct{ mapping, data []byte }

func pageFor(size int64) int64 {
	if size >= hugeFromBytes {
		return hugePageBytes
	}
	return pageBytes
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

func allocate(size int64) (*memory, error) {
	page := pageFor(size)
	mapping, err := unix.Mmap(-1, 0, int(roundUp(size, page)+page), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("%w: mapping %d bytes: %w", backend.ErrNoMemory, size, err)
	}
	if page == hugePageBytes {
		// Where the kernel has no huge pages, small ones do.
		_ = unix.Madvise(mapping, unix.MADV_HUGEPAGE)
	}
	skip := -int64(uintptr(unsafe.Pointer(&mapping[0]))) & (page - 1)
	return &memory{mapping, mapping[skip : skip+size]}, nil
}

// Alloc maps a buffer, in huge pages if it is large.
func (b *Backend) Alloc(_, _ int, size int64) (backend.Memory, error) { return allocate(size) }

// Fits compares what a job's buffers need with the memory that is free.
func (b *Backend) Fits(l program.Layout) (bool, error) {
	var need float64
	for rank := range l.Program.Ranks {
		for _, buffer := range []program.Buffer{program.Input, program.Output, program.Scratch} {
			size := backend.OwnBytes(l, rank, buffer)
			need += float64(roundUp(size, pageFor(size)))
		}
	}
	const headroom = 0.95
	return need <= headroom*float64(thisMachine().freeBytes()), nil
}

func (m *memory) Address() uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(m.data))) }

func (m *memory) ReadAt(p []byte, offset int64) (int, error) {
	return bytes.NewReader(m.data).ReadAt(p, offset)
}

func (m *memory) WriteAt(p []byte, offset int64) (int, error) {
	if offset+int64(len(p)) > int64(len(m.data)) {
		return 0, io.ErrShortWrite
	}
	return copy(m.data[offset:], p), nil
}

func (m *memory) Close() error {
	mapping := m.mapping
	if *m = (memory{}); mapping == nil {
		return nil
	}
	return unix.Munmap(mapping)
}

// arena holds tables that C keeps using after a call returns.
type arena struct {
	mappings []*memory
	free     []byte
	// err is the first failure. After one, tables come from Go's heap and must not reach C.
	err error
}

// table returns n zeroed values that start on a cache line of their own, if apart is set.
func table[T any](a *arena, n int, apart bool) []T {
	const lineBytes, growBytes = 128, 64 << 10
	unit := int64(8)
	if apart {
		unit = lineBytes
	}
	size := roundUp(int64(max(n, 1))*int64(unsafe.Sizeof(*new(T))), unit)
	// Mappings are whole lines long, so what is left tells the alignment.
	if a.free = a.free[int64(len(a.free))%unit:]; size > int64(len(a.free)) && a.err == nil {
		var m *memory
		if m, a.err = allocate(roundUp(size, growBytes)); a.err == nil {
			a.mappings, a.free = append(a.mappings, m), m.data
		}
	}
	if a.err != nil {
		return make([]T, n)
	}
	values := unsafe.Slice((*T)(unsafe.Pointer(&a.free[0])), n)
	a.free = a.free[size:]
	return values
}

func (a *arena) close() {
	for _, m := range a.mappings {
		// Unmapping a whole mapping of our own cannot fail.
		_ = m.Close()
	}
	*a = arena{}
}
