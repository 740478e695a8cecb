package model

import (
	"errors"
	"runtime"

	"gpuctl/gpu/internal/cuda"
	"gpuctl/gpu/internal/native"
)

// GPU describes the GPU that a model runs on.
type GPU struct {
	Name, UUID string
	// Arch is the compute capability, such as 90.
	Arch        int
	MemoryBytes int64
	// Driver is the CUDA version that the driver supports.
	Driver string
}

// device is the first GPU's primary context, which a model's CUDA runtime uses too.
type device struct {
	gpu         GPU
	driver      *cuda.Driver
	context     *cuda.Context
	freeAtStart int64
}

func openDevice(path string) (*device, error) {
	driver, err := cuda.Open(path)
	if err != nil {
		return nil, err
	}
	d := &device{driver: driver}
	if err := d.start(); err != nil {
		return nil, errors.Join(err, d.close())
	}
	return d, nil
}

func (d *device) start() error {
	first, err := d.driver.Device(0)
	if err != nil {
		return err
	}
	d.gpu = GPU{first.Name, first.UUID, first.Arch, first.MemoryBytes, d.driver.Version}
	if d.context, err = d.driver.Retain(first); err != nil {
		return err
	}
	d.freeAtStart, err = d.context.FreeBytes()
	return err
}

func (d *device) close() (err error) {
	if d.context != nil {
		err = d.context.Close()
	}
	d.driver.Close()
	return err
}

// lane is an OS thread that calls the model, with its own stream on a GPU. It lasts as long as the model,
// since a context, an error's text and a team of OpenMP threads all belong to one thread.
type lane struct {
	work  chan func()
	bound binding

	device *device
	stream uintptr
	events [2]uintptr
	// millis is the address of the time between the events.
	millis uintptr
	arena  native.Arena
	// undo holds the driver calls that close makes, last first.
	undo []func() error
}

// newLane returns a lane that must be closed, also after an error. The device may be nil.
func newLane(d *device) (*lane, error) {
	l := &lane{work: make(chan func()), device: d}
	go func() {
		runtime.LockOSThread()
		for job := range l.work {
			job()
		}
	}()
	if d == nil {
		return l, nil
	}
	return l, l.do(l.enterDevice)
}

func (l *lane) do(job func() error) error {
	done := make(chan error)
	l.work <- func() { done <- job() }
	return <-done
}

func (l *lane) cuda(name string) native.Func { return l.device.driver.Library.Func(name) }

func (l *lane) enterDevice() (err error) {
	// Each step runs only if all before it worked, and leaves its way back.
	step := func(name string, arguments []any, undo string, handle *uintptr) {
		if err == nil {
			err = l.cuda(name).Do(arguments...)
		}
		if err == nil {
			l.undo = append(l.undo, func() error { return l.cuda(undo).Do(*handle) })
		}
	}
	const nonBlocking = 1
	l.millis = l.arena.Zeros(8)
	var context, stream, start, stop, first uintptr
	step("cuDevicePrimaryCtxRetain", []any{&context, first}, "cuDevicePrimaryCtxRelease_v2", &first)
	step("cuCtxPushCurrent_v2", []any{context}, "cuCtxPopCurrent_v2", &l.millis)
	step("cuStreamCreate", []any{&stream, nonBlocking}, "cuStreamDestroy_v2", &stream)
	step("cuEventCreate", []any{&start, 0}, "cuEventDestroy_v2", &start)
	step("cuEventCreate", []any{&stop, 0}, "cuEventDestroy_v2", &stop)
	l.stream, l.events = stream, [2]uintptr{start, stop}
	return err
}

// wait returns the step that waits for the lane's stream. It does not exist without a device.
func (l *lane) wait() native.Step {
	if l.device == nil {
		return native.Step{}
	}
	return l.cuda("cuStreamSynchronize").With(l.stream)
}

// timed puts a loop's call between the lane's events, and waits for the second.
func (l *lane) timed(loop native.Loop) native.Loop {
	if l.device == nil {
		return loop
	}
	record := l.cuda("cuEventRecordWithFlags")
	if loop.Prepare != nil {
		// libtorch copies in the default stream.
		loop.Prepare = append(loop.Prepare, l.cuda("cuStreamSynchronize").With(0))
	}
	loop.Prepare = append(loop.Prepare, record.With(l.events[0], l.stream, 0))
	loop.Wait = []native.Step{record.With(l.events[1], l.stream, 0), l.wait()}
	loop.Collect, loop.DeviceMillis = []native.Step{l.cuda("cuEventElapsedTime").With(l.millis, l.events[0], l.events[1])}, l.millis
	return loop
}

func (l *lane) close() error {
	defer close(l.work)
	defer l.arena.Free()
	return l.do(func() (err error) {
		for i := len(l.undo) - 1; i >= 0; i-- {
			err = errors.Join(err, l.undo[i]())
		}
		return err
	})
}
