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
	"gpuctl/plans/program"
)

type instance struct {
	backend *Backend
	job     backend.Job
	needs   needs
	routes  backend.Routes
	proxy   proxy
	// local has the blocks of this process, as the kernel runs them.
	local  program.Layout
	kernel *ptx.Kernel
	parts  []*part
	// A rank's counters lie in its own buffer. slots has each one's place there, and slotCounts each rank's number of them.
	scratch, counters *backend.Buffers
	slots, slotCounts []int
	// status holds the abort word, and then a report for each block of each copy.
	status    *cuda.Mapped
	addresses *ptx.Addresses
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
	// blocks holds indexes into the local program's.
	blocks            []int
	table             *cuda.Memory
	status, doorbells uintptr
	// done follows the last call. joined is for making one stream wait for another.
	done, joined *cuda.Event
}

// Load compiles a job and sets up all its GPUs. Nothing is launched before all
// are ready, since a load may wait for a kernel that is spinning.
func (b *Backend) Load(ctx context.Context, job backend.Job) (backend.Instance, error) {
	return b.load(ctx, job, b.needsOf(job))
}

func (b *Backend) load(ctx context.Context, job backend.Job, needs needs) (*instance, error) {
	in := &instance{backend: b, job: job, needs: needs}
	var err error
	if in.routes, err = job.Routes(); err != nil {
		return nil, err
	}
	settled := func(what string, step func() error) func() error {
		return func() error { return backend.Settle(ctx, job.World, what, step()) }
	}
	for _, step := range []func() error{
		settled("compiling", in.plan), func() error { return in.allocateShared(ctx) },
		settled("allocating tables", in.allocate), settled("starting the proxy", in.startProxy), settled("clearing counters", in.resetCounters),
	} {
		if err := step(); err != nil {
			return nil, errors.Join(err, in.Close())
		}
	}
	if job.Peer != "" {
		if err := in.joinNCCL(ctx); err != nil {
			return nil, errors.Join(err, in.Close())
		}
	}
	return in, nil
}

// plan gives each GPU its blocks, and compiles their kernel.
func (in *instance) plan() error {
	job := in.job
	devices, err := in.backend.devicesFor(job)
	if err != nil {
		return err
	}
	target := ptx.Target{Arch: math.MaxInt, DType: job.DType, Packet: job.Packet, SeveralDevices: len(devices)*job.World.Size() > 1, FencePackets: in.needs.fencedPackets}
	for _, d := range devices {
		in.parts, target.Arch = append(in.parts, &part{device: d}), min(target.Arch, d.Device.Arch)
	}
	in.local = program.Layout{Program: in.localProgram(), ChunkBytes: job.Layout.ChunkBytes}
	for i, block := range in.local.Program.Blocks {
		part := in.partOf(block.Rank)
		part.blocks = append(part.blocks, i)
	}
	if err := in.shape(target); err != nil {
		return err
	}
	return in.checkAtomics()
}

func (in *instance) partOf(rank int) *part { return in.parts[deviceOf(in.job, rank, len(in.parts))] }

// allocateShared makes the memory that other ranks write to.
func (in *instance) allocateShared(ctx context.Context) (err error) {
	p := in.job.Layout.Program
	in.slotCounts = make([]int, len(p.Ranks))
	for _, counter := range p.Counters {
		in.slots = append(in.slots, in.slotCounts[counter.Rank])
		in.slotCounts[counter.Rank]++
	}
	if in.scratch, err = backend.Allocate(ctx, in.backend, in.job, in.kernel.ScratchBytes); err == nil {
		in.counters, err = backend.Allocate(ctx, in.backend, in.job, in.counterBytes)
	}
	return err
}

func (in *instance) counterBytes(rank int) int64 {
	return int64(len(in.kernel.Copies)*in.slotCounts[rank]) * ptx.CounterBytes
}

func (in *instance) counterOffset(copyIndex, counter int) int {
	return (copyIndex*in.slotCounts[in.local.Program.Counters[counter].Rank] + in.slots[counter]) * ptx.CounterBytes
}

func (in *instance) counterAddress(copyIndex, counter int) uintptr {
	rank := in.local.Program.Counters[counter].Rank
	if doorbell := counter - len(in.slots); doorbell >= 0 {
		return in.partOf(rank).doorbells + uintptr(doorbell)*ptx.CounterBytes
	}
	return in.counters.Address(rank) + uintptr(in.counterOffset(copyIndex, counter))
}

func (in *instance) allocate() (err error) {
	if in.status, err = in.parts[0].device.AllocMapped(in.reportOffset(len(in.kernel.Copies), 0) / 4); err != nil {
		return err
	}
	in.owned = append(in.owned, in.status)
	for _, part := range in.parts {
		if part.table, err = in.owned.alloc(part.device, int64(part.grid.Blocks)*int64(in.kernel.RowBytes)); err != nil {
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
	return (1 + copyIndex*len(in.local.Program.Blocks) + block) * ptx.ReportBytes
}

func (in *instance) resetCounters() error {
	images := map[int][]byte{}
	for i, counter := range in.job.Layout.Program.Counters {
		if images[counter.Rank] == nil && in.job.Local(counter.Rank) {
			images[counter.Rank] = make([]byte, in.counterBytes(counter.Rank))
		}
		for c := 0; c < len(in.kernel.Copies) && in.job.Local(counter.Rank); c++ {
			binary.LittleEndian.PutUint64(images[counter.Rank][in.counterOffset(c, i):], uint64(counter.Initial))
		}
	}
	for rank, image := range images {
		if _, err := in.counters.Memory[rank].WriteAt(image, 0); err != nil {
			return err
		}
	}
	return nil
}

// prepare makes the tables right for so many more calls on the buffers.
func (in *instance) prepare(ctx context.Context, ranks []backend.Binding, calls int) error {
	flagsRunOut := in.launches+uint64(calls) > math.MaxUint32
	if !flagsRunOut && in.addresses != nil && slices.Equal(ranks, in.addresses.Ranks) {
		return nil
	}
	if err := in.Wait(ctx); err != nil {
		return err
	}
	if flagsRunOut {
		in.launches = 0
		errs := []error{in.resetCounters()}
		for i := range in.job.RanksEach() {
			errs = append(errs, in.scratch.Memory[in.job.FirstRank()+i].(*cuda.Memory).Clear())
		}
		if err := errors.Join(errs...); err != nil {
			return err
		}
	}
	return in.writeTables(ranks)
}

func (in *instance) writeTables(ranks []backend.Binding) error {
	at := &ptx.Addresses{Ranks: slices.Clone(ranks), Counter: in.counterAddress}
	for rank := range in.scratch.Memory {
		at.Scratch = append(at.Scratch, in.scratch.Address(rank))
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
	in.addresses = at
	return nil
}

func (in *instance) Conditions() backend.Conditions {
	c := backend.Conditions{
		SharedDevice: in.job.RanksEach() > len(in.parts) || in.backend.sharedDevice, Copies: len(in.kernel.Copies), Emulated: in.job.Emulated(in.routes),
	}
	for i, bytes := range bytesPerDevice(len(in.parts), in.job) {
		c.CacheResident = c.CacheResident || bytes <= float64(in.parts[i].device.Device.CacheBytes)
	}
	if in.proxy.active() {
		c.Transport = "staged"
	}
	return c
}

// Close stops any call that still runs, since freeing memory would wait for it.
func (in *instance) Close() error {
	if in.owned != nil {
		in.status.Words[0].Store(1)
	}
	if in.job.World.Err() != nil {
		// MPI may still use the proxy's memory.
		return nil
	}
	return errors.Join(in.owned.Close(), in.scratch.Close(), in.counters.Close())
}
