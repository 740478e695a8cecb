package native

// #include "native.h"
import "C"

import (
	"slices"
	"time"
)

// Step is a call whose arguments are fixed. Pointers among them are to C memory.
type Step struct {
	Func
	Words []uintptr
}

// With fixes a function's arguments.
func (f Func) With(words ...uintptr) Step { return Step{f, words} }

// Loop is the steps of one sample, in order. A step fails by returning other than 0.
type Loop struct {
	// Prepare and Collect are outside the clock.
	Prepare []Step
	Call    Step
	Wait    []Step
	Collect []Step
	// DeviceMillis is 0, or the address of a float that Collect writes.
	DeviceMillis uintptr
}

// Sample is one call, on the clock of Now.
type Sample struct {
	// Returned is when Call returned, and End is when Wait did.
	Start, Returned, End time.Duration
	Device               time.Duration
}

// Now reads CLOCK_MONOTONIC.
func Now() time.Duration { return time.Duration(C.gpuctl_native_now()) }

// Run takes at least one sample and at most count, in C, and stops after one that ends past the deadline.
func (l Loop) Run(count int, deadline time.Duration) ([]Sample, error) {
	steps := slices.Concat(l.Prepare, []Step{l.Call}, l.Wait, l.Collect)
	packed := make([]C.struct_step, len(steps))
	for i, step := range steps {
		if !step.Exists() {
			return nil, step.Do()
		}
		packed[i].function = C.uintptr_t(step.Address)
		for j, word := range step.Words {
			packed[i].words[j] = C.uintptr_t(word)
		}
	}
	var arena Arena
	defer arena.Free()
	loop := C.struct_loop{
		steps: (*C.struct_step)(pointer(Put(&arena, packed...))), device_millis: (*C.float)(pointer(l.DeviceMillis)),
		count: C.int(len(steps)), call: C.int(len(l.Prepare)), untimed: C.int(len(steps) - len(l.Collect)),
	}
	room := make([]C.struct_sample, count)
	samples := make([]Sample, C.gpuctl_native_loop(&loop, &room[0], C.size_t(count), C.int64_t(deadline)))
	if loop.result != 0 {
		return nil, &Error{steps[loop.failed].Name, int(loop.result)}
	}
	for i, s := range room[:len(samples)] {
		samples[i] = Sample{time.Duration(s.start), time.Duration(s.returned), time.Duration(s.end), time.Duration(1e6 * float64(s.device_millis))}
	}
	return samples, nil
}
