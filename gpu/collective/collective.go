// Package collective runs MSCCL++ plans, on NVIDIA GPUs or on the CPU, with all
// ranks in one process.
//
// Execute runs a plan on the caller's buffers. Measure checks and times a plan on
// buffers of its own.
package collective

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"gpuctl/gpu"
	"gpuctl/gpu/collective/internal/backend"
	"gpuctl/gpu/collective/internal/host"
	"gpuctl/gpu/collective/internal/nvidia"
)

// Backend names where plans run.
type Backend string

// The back ends.
const (
	// Auto is CUDA if there is a GPU, and otherwise Host. A broken driver is an error.
	Auto Backend = "auto"
	CUDA Backend = "cuda"
	Host Backend = "host"
)

// Packet is the size of the packets that LL plans send.
type Packet = backend.Packet

// The packet types.
const (
	LL8  = backend.LL8
	LL16 = backend.LL16
)

// HangError says that a call did not end within the timeout, and where each block stopped.
type HangError = backend.HangError

// Stuck is a block that had not ended.
type Stuck = backend.Stuck

// DefaultTimeout applies where Options has none.
const DefaultTimeout = time.Minute

// Options configure an Executor. The zero value is usable.
type Options struct {
	Backend Backend
	// Devices lists CUDA ordinals. Ranks fill them in order, and share them if there
	// are more ranks. The default is every GPU.
	Devices []int
	// Driver is the path of libcuda, if it is not where the dynamic linker looks.
	Driver string
	// Timeout ends a call that takes longer.
	Timeout time.Duration
	// AllowFaulty lets Execute run plans that fail verification.
	AllowFaulty bool
}

// Description says what an Executor runs on.
type Description struct {
	// Backend is CUDA or Host.
	Backend Backend
	// WhyHost says why Auto found no GPU.
	WhyHost string
	// Kernels is the host's instruction set, and Workers its number of threads.
	Kernels string
	Workers int
	// Driver is the CUDA version that the driver supports, such as 12.8.
	Driver  string
	Devices []Device
}

// Device is a GPU in use.
type Device struct {
	Ordinal    int
	Name, Arch string
	// UUID is in the form that CUDA gives, without a prefix.
	UUID        string
	MemoryBytes int64
}

// Executor owns a back end. Its methods may be called from any goroutine.
type Executor struct {
	options     Options
	description Description
	meeting     meeting

	// mu lets one job at a time use what follows.
	mu      sync.Mutex
	backend backend.Backend
	loaded  loadedPlans
}

// Open starts a back end. If Options asks for CUDA and there is no GPU, the error
// wraps gpu.ErrNotSupported.
func Open(options Options) (*Executor, error) {
	options.Backend = cmp.Or(options.Backend, Auto)
	options.Timeout = cmp.Or(options.Timeout, DefaultTimeout)
	e := &Executor{options: options}
	var err error
	switch options.Backend {
	case Host:
		err = e.openHost()
	case CUDA:
		err = e.openCUDA()
	case Auto:
		if err = e.openCUDA(); errors.Is(err, gpu.ErrNotSupported) && options.Devices == nil {
			e.description.WhyHost = err.Error()
			err = e.openHost()
		}
	default:
		err = fmt.Errorf("unknown back end %q; choose auto, cuda or host", options.Backend)
	}
	if err != nil {
		return nil, err
	}
	return e, nil
}

func (e *Executor) openHost() error {
	b, err := host.Open(host.Options{})
	if err != nil {
		return err
	}
	e.backend = b
	e.description.Backend, e.description.Kernels, e.description.Workers = Host, b.Kernels, b.Workers
	return nil
}

func (e *Executor) openCUDA() error {
	b, err := nvidia.Open(nvidia.Options{Driver: e.options.Driver, Devices: e.options.Devices})
	if err != nil {
		return err
	}
	e.backend = b
	e.description.Backend, e.description.Driver = CUDA, b.DriverVersion()
	for _, d := range b.Devices() {
		e.description.Devices = append(e.description.Devices, Device{d.Ordinal, d.Name, fmt.Sprintf("sm_%d", d.Arch), d.UUID, d.MemoryBytes})
	}
	return nil
}

// Describe says what the executor runs on.
func (e *Executor) Describe() Description { return e.description }

var errClosed = errors.New("the executor is closed")

// Close waits for enqueued calls, and frees everything. It may be repeated.
func (e *Executor) Close() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.backend == nil {
		return nil
	}
	err := errors.Join(e.loaded.close(), e.backend.Close())
	e.backend = nil
	return err
}
