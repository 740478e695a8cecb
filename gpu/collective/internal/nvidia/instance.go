package nvidia

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"slices"

	"gpuctl/gpu/collective/internal/backend"
	"gpuctl/gpu/collective/internal/ptx"
	"gpuctl/gpu/internal/cuda"
)

type instance struct {
	backend *Backend
	job     backend.Job
	needs   needs
	kernel  *ptx.Kernel
	parts   []*part
	scratch []*cuda.Memory
	// status holds the abort word, and then a report for each block of each copy.
	status *cuda.Mapped
	bound  []backend.Binding
	// launches counts the calls since scratch and counters were cleared.
	launches uint64
	// borrowed says that the last call went to the caller's streams, where other work may hold it up.
	borrowed bool
	owned    owner
}

// part is one GPU's share of an instance.
type part struct {
	device *device
	kernel *cuda.Kernel
	grid   cuda.Grid
	// capacity is how many blocks of the grid the GPU can run at once.
	capacity int
	// blocks and counters hold indexes into the program's.
	blocks, counters     []int
	table, counterMemory *cuda.Memory
	status               uintptr
	// done follows the last call. joined is for making one stream wait for another.
	done, joined *cuda.Event
}

// Load compiles a job and sets up all its GPUs. Nothing is launched before all
// are ready, since a load may wait for a kernel that is spinning.
func (b *Backend) Load(job backend.Job) (backend.Instance, error) {
	return b.load(job, b.needsOf(job.Layout.Program))
}

func (b *Backend) load(job backend.Job, needs needs) (*instance, error) {
	p := job.Layout.Program
	devices, err := b.devicesFor(len(p.Ranks))
	if err != nil {
		return nil, err
	}
	in := &instance{backend: b, job: job, needs: needs}
	target := ptx.Target{Arch: math.MaxInt, DType: job.DType, Packet: job.Packet, SeveralDevices: len(devices) > 1, FencePackets: in.needs.fencedPackets}
	for _, d := range devices {
		in.parts, target.Arch = append(in.parts, &part{device: d}), min(target.Arch, d.Device.Arch)
	}
	for i, block := range p.Blocks {
		part := in.partOf(block.Rank)
		part.blocks = append(part.blocks, i)
	}
	for i, counter := range p.Counters {
		part := in.partOf(counter.Rank)
		part.counters = append(part.counters, i)
	}
	for _, step := range []func() error{func() error { return in.shape(target) }, in.checkAtomics, in.allocate, in.resetCounters} {
		if err := step(); err != nil {
			return nil, errors.Join(err, in.owned.Close())
		}
	}
	return in, nil
}

func (in *instance) partOf(rank int) *part {
	return in.parts[deviceOf(rank, len(in.job.Layout.Program.Ranks), len(in.parts))]
}

func (in *instance) allocate() (err error) {
	p, copies := in.job.Layout.Program, len(in.kernel.Copies)
	if in.status, err = in.parts[0].device.AllocMapped(in.reportOffset(copies, 0) / 4); err != nil {
		return err
	}
	in.owned = append(in.owned, in.status)
	in.scratch = make([]*cuda.Memory, len(p.Ranks))
	for rank := range p.Ranks {
		if in.scratch[rank], err = in.owned.alloc(in.partOf(rank).device, in.kernel.ScratchBytes(rank)); err != nil {
			return err
		}
	}
	for _, part := range in.parts {
		if part.table, err = in.owned.alloc(part.device, int64(part.grid.Blocks)*int64(in.kernel.RowBytes)); err != nil {
			return err
		}
		if part.counterMemory, err = in.owned.alloc(part.device, int64(copies*len(part.counters))*ptx.CounterBytes); err != nil {
			return err
		}
		if part.status, err = in.status.AddressIn(part.device.Context); err != nil {
			return err
		}
		if err := in.owned.events(part.device, &part.done, &part.joined); err != nil {
			return err
		}
	}
	return nil
}

func (in *instance) reportOffset(copyIndex, block int) int {
	return (1 + copyIndex*len(in.job.Layout.Program.Blocks) + block) * ptx.ReportBytes
}

func (in *instance) resetCounters() error {
	for _, part := range in.parts {
		image := make([]byte, len(in.kernel.Copies)*len(part.counters)*ptx.CounterBytes)
		for slot := range len(image) / ptx.CounterBytes {
			initial := in.job.Layout.Program.Counters[part.counters[slot%len(part.counters)]].Initial
			binary.LittleEndian.PutUint64(image[slot*ptx.CounterBytes:], uint64(initial))
		}
		if _, err := part.counterMemory.WriteAt(image, 0); err != nil {
			return err
		}
	}
	return nil
}

// prepare makes the tables right for so many more calls on the buffers.
func (in *instance) prepare(ctx context.Context, ranks []backend.Binding, calls int) error {
	flagsRunOut := in.launches+uint64(calls) > math.MaxUint32
	if !flagsRunOut && slices.Equal(ranks, in.bound) {
		return nil
	}
	if err := in.Wait(ctx); err != nil {
		return err
	}
	if flagsRunOut {
		in.launches = 0
		errs := []error{in.resetCounters()}
		for _, scratch := range in.scratch {
			errs = append(errs, scratch.Clear())
		}
		if err := errors.Join(errs...); err != nil {
			return err
		}
	}
	return in.writeTables(ranks)
}

func (in *instance) writeTables(ranks []backend.Binding) error {
	at := &ptx.Addresses{Ranks: ranks, Counter: in.counterAddress}
	for _, scratch := range in.scratch {
		at.Scratch = append(at.Scratch, scratch.Address())
	}
	for _, part := range in.parts {
		var table []byte
		for c := range in.kernel.Copies {
			for _, block := range part.blocks {
				table = in.kernel.AppendRow(table, c, block, at, in.launches, part.status+uintptr(in.reportOffset(c, block)))
			}
		}
		if _, err := part.table.WriteAt(table, 0); err != nil {
			return err
		}
	}
	in.bound = slices.Clone(ranks)
	return nil
}

func (in *instance) counterAddress(copyIndex, counter int) uintptr {
	part := in.partOf(in.job.Layout.Program.Counters[counter].Rank)
	slot, _ := slices.BinarySearch(part.counters, counter)
	return part.counterMemory.Address() + uintptr(copyIndex*len(part.counters)+slot)*ptx.CounterBytes
}

func (in *instance) Conditions() backend.Conditions {
	l := in.job.Layout
	c := backend.Conditions{SharedDevice: len(l.Program.Ranks) > len(in.parts), Copies: len(in.kernel.Copies), Emulated: backend.Emulated(l.Program)}
	for i, bytes := range bytesPerDevice(l, len(in.parts)) {
		c.CacheResident = c.CacheResident || bytes <= float64(in.parts[i].device.Device.CacheBytes)
	}
	return c
}

// Close stops any call that still runs, since freeing memory would wait for it.
func (in *instance) Close() error {
	if in.owned != nil {
		in.abort()
	}
	return in.owned.Close()
}
