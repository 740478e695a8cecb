// Package tracefile reads what the preloaded library writes: a file for each process,
// and beside them a run file from the launcher. The layout is that of preload/library/format.h.
package tracefile

import (
	"encoding/binary"
	"strings"
)

// Version is the newest format that can be read.
const Version = 1

// Magic starts every trace.
const Magic = "GPUCTLTR"

// Tap is a way in which calls reach the library.
type Tap int

// The taps.
const (
	Linked Tap = iota
	Dlsym
	ProcAddress
	TorchTap
	VulkanTap
	PluginTap
)

// Flags in a header.
const (
	Forked = 1 << iota
	Exited
	SlowUnwinder
	NoPythonFrames
	MissedLookup
	Regions
	UnmatchedStop
)

// Header starts a trace.
type Header struct {
	Magic         [8]byte
	Version, Size uint32
	// End is the offset past the last whole record.
	End         uint64
	PID, Parent uint32
	// WallStart and Start are one moment on two clocks, in nanoseconds. Records use the second.
	WallStart, Start uint64
	Flags            uint32
	// Stopped is the errno that ended the recording early, and Lost counts the records since.
	Stopped uint32
	Lost    uint64
	// Calls and Lookups are indexed by Tap.
	Calls, Lookups [16]uint64
}

// Wall turns a record's time into nanoseconds since 1970, by which processes on different machines line up.
func (h *Header) Wall(time uint64) int64 { return int64(h.WallStart + time - h.Start) }

// Kind is the type of a record.
type Kind uint8

// Definitions, which come before their first use.
const (
	Process Kind = 1 + iota
	Module
	Function
	Stack
	Label
	Device
)

// Memory events.
const (
	Alloc Kind = 16 + iota
	Free
	Refused
	OutOfMemory
	Reserved
	ContextEnd
	Create
	Import
	Retain
	Release
	Map
	Unmap
	Step
	Tag
)

// Layer is the allocator that an event comes from.
type Layer uint8

// The layers.
const (
	Driver Layer = 1 + iota
	Torch
	Vulkan
)

// Memory says where a block lies.
type Memory uint8

// The kinds of memory.
const (
	DeviceMemory Memory = iota
	HostMemory
	ManagedMemory
)

// UnknownDevice is the device of an event for which the driver named none.
const UnknownDevice = 0xffff

// Record is valid until the next one is read.
type Record struct {
	Kind  Kind
	Layer Layer
	// ID is what a definition defines, an event's stack, or a tag's label.
	ID   uint32
	Body []byte

	padded fields
}

// fields is the start of a body, with zeros past its end.
type fields [72]byte

func (r *Record) fields() *fields {
	clear(r.padded[copy(r.padded[:], r.Body):])
	return &r.padded
}

func (f *fields) u16(at int) uint16 { return binary.LittleEndian.Uint16(f[at:]) }
func (f *fields) u32(at int) uint32 { return binary.LittleEndian.Uint32(f[at:]) }
func (f *fields) u64(at int) uint64 { return binary.LittleEndian.Uint64(f[at:]) }
func (f *fields) i32(at int) int    { return int(int32(f.u32(at))) }

// Event is the body of a memory event.
type Event struct {
	Time, Address, Bytes uint64
	// Owner is the CUDA context or Vulkan device, or the handle in virtual memory calls.
	Owner     uint64
	Device    uint16
	Memory    Memory
	Automatic bool
}

// Event decodes the body. Fields that it is too short for are zero.
func (r *Record) Event() Event {
	f := r.fields()
	return Event{f.u64(0), f.u64(8), f.u64(16), f.u64(24), f.u16(32), Memory(f[34]), f[35] != 0}
}

// Texts decodes the strings of a definition. Those that it lacks are empty.
func (r *Record) Texts() (texts [3]string) {
	copy(texts[:], strings.Split(string(r.Body), "\x00"))
	return texts
}

// Frame is an address in a module or a line in a Python function.
type Frame struct{ Place, Offset uint32 }

// Frames decodes a stack, innermost first.
func (r *Record) Frames() []Frame {
	frames := make([]Frame, len(r.Body)/8)
	for i := range frames {
		frames[i] = Frame{binary.LittleEndian.Uint32(r.Body[8*i:]), binary.LittleEndian.Uint32(r.Body[8*i+4:])}
	}
	return frames
}
