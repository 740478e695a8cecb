package collective

import (
	"errors"
	"fmt"
	"unsafe"

	"gpuctl/gpu/collective/internal/backend"
	"gpuctl/plans/program"
)

// Buffer is memory that belongs to the caller.
type Buffer struct {
	// host keeps a Go slice alive, and on the heap, where it does not move.
	host   unsafe.Pointer
	device uintptr
	bytes  int64
}

// HostBuffer wraps a slice for the Host back end. Half-precision elements are uint16 bits.
func HostBuffer[T byte | uint16 | int32 | uint32 | float32](data []T) Buffer {
	return Buffer{host: unsafe.Pointer(unsafe.SliceData(data)), bytes: int64(len(data)) * int64(unsafe.Sizeof(*new(T)))}
}

// DeviceBuffer wraps a CUdeviceptr for the CUDA back end. It must be aligned to 16
// bytes, and belong to the primary context of the rank's GPU.
func DeviceBuffer(pointer uintptr, bytes int64) Buffer { return Buffer{device: pointer, bytes: bytes} }

func (b Buffer) address() uintptr { return uintptr(b.host) + b.device }

func (b Buffer) check(on Backend, want int64) error {
	switch {
	case b.bytes != want:
		return fmt.Errorf("has %d bytes, and the plan needs %d at this size", b.bytes, want)
	case want == 0:
		return nil
	case on == Host && b.host == nil:
		return errors.New("must be a HostBuffer on the host back end")
	case on == CUDA && b.device == 0:
		return errors.New("must be a DeviceBuffer on the CUDA back end")
	case b.device%16 != 0:
		return errors.New("must be aligned to 16 bytes")
	}
	return nil
}

// bindBuffers checks that a rank's buffers are what the layout needs.
func bindBuffers(on Backend, l program.Layout, rank int, send, recv Buffer) (backend.Binding, error) {
	if err := send.check(on, l.Bytes(rank, program.Input)); err != nil {
		return backend.Binding{}, fmt.Errorf("the send buffer %w", err)
	}
	if err := recv.check(on, l.Bytes(rank, program.Output)); err != nil {
		return backend.Binding{}, fmt.Errorf("the receive buffer %w", err)
	}
	binding := backend.Binding{send.address(), recv.address()}
	if !l.Program.InPlace {
		if binding[0] < binding[1]+uintptr(recv.bytes) && binding[1] < binding[0]+uintptr(send.bytes) {
			return binding, errors.New("the plan is out of place, so its buffers must not overlap")
		}
		return binding, nil
	}
	for _, b := range []program.Buffer{program.Input, program.Output} {
		home, chunk := l.Program.Home(rank, b)
		if offset := int64(chunk) * l.ChunkBytes; l.Bytes(rank, b) > 0 && binding[b] != binding[home]+uintptr(offset) {
			return binding, fmt.Errorf("the plan is in place, so its %s must start %d bytes into its %s", b, offset, home)
		}
	}
	return binding, nil
}
