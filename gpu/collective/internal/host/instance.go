package host

// #include "engine.h"
import "C"

import (
	"context"
	"errors"
	"math"
	"slices"
	"unsafe"

	"gpuctl/gpu/collective/internal/backend"
	"gpuctl/plans/program"
)

type instance struct {
	backend  *Backend
	job      backend.Job
	tables   arena
	scratch  []*memory
	counters []counter
	code     []blockCode
	shares   []C.struct_share
	// workersOf lists, for each rank, the worker of each of its blocks.
	workersOf [][]int
	bound     []backend.Binding
	// flag is that of the last call.
	flag uint32
}

// Load spreads a job's blocks over the workers. Neighbouring blocks share a
// worker, so that a rank's data stays in few caches.
func (b *Backend) Load(job backend.Job) (backend.Instance, error) {
	p := job.Layout.Program
	in := &instance{backend: b, job: job, workersOf: make([][]int, len(p.Ranks))}
	for rank := range p.Ranks {
		scratch, err := allocate(backend.OwnBytes(job.Layout, rank, program.Scratch))
		if err != nil {
			return nil, errors.Join(err, in.Close())
		}
		in.scratch = append(in.scratch, scratch)
	}
	in.shares = table[C.struct_share](&in.tables, max(min(b.Workers, len(p.Blocks)), 1), true)
	blocksOf := make([][]*program.Block, len(in.shares))
	workerOf := map[*program.Block]int{}
	for i := range p.Blocks {
		block, worker := &p.Blocks[i], i*len(in.shares)/len(p.Blocks)
		blocksOf[worker], workerOf[block] = append(blocksOf[worker], block), worker
		in.workersOf[block.Rank] = append(in.workersOf[block.Rank], worker)
	}
	in.counters = placeCounters(&in.tables, p, workerOf)
	for worker, blocks := range blocksOf {
		in.shares[worker] = in.share(blocks)
	}
	if err := in.tables.err; err != nil {
		return nil, errors.Join(err, in.Close())
	}
	return in, nil
}

func (in *instance) share(blocks []*program.Block) C.struct_share {
	states := table[C.struct_block](&in.tables, len(blocks), true)
	widest, tiles := 0, 0
	for i, block := range blocks {
		code := in.compile(block, &states[i])
		in.code = append(in.code, code)
		for _, step := range code.steps {
			widest = max(widest, int(step.sources+step.destinations))
			if step.kind == C.STEP_PACKET_MOVE {
				tiles = max(tiles, int(step.sources)+1)
			}
		}
	}
	return C.struct_share{
		blocks:      unsafe.SliceData(states),
		block_count: C.int32_t(len(states)),
		addresses:   unsafe.SliceData(table[*C.char](&in.tables, widest, true)),
		tiles:       unsafe.SliceData(table[C.char](&in.tables, tiles*C.TILE_BYTES, true)),
	}
}

func (in *instance) Enqueue(ctx context.Context, ranks []backend.Binding, _ []uintptr) error {
	return in.perform(ctx, ranks, C.struct_task{calls: 1})
}

func (in *instance) Wait(context.Context) error { return nil }

func (in *instance) perform(ctx context.Context, ranks []backend.Binding, task C.struct_task) error {
	if !slices.Equal(ranks, in.bound) {
		for _, code := range in.code {
			in.bind(code, ranks)
		}
		in.bound = slices.Clone(ranks)
	}
	if in.flag > math.MaxUint32-uint32(task.calls) {
		// The flags start over, so old packets must go.
		for _, scratch := range in.scratch {
			clear(scratch.data)
		}
		in.flag = 0
	}
	task.kernels, task.shares, task.workers = in.backend.kernels, &in.shares[0], C.int32_t(len(in.shares))
	task.first_flag = C.uint32_t(in.flag + 1)
	in.flag += uint32(task.calls)
	err := in.backend.perform(ctx, &task, in.job.Timeout)
	if hang, ok := errors.AsType[*backend.HangError](err); ok {
		for _, code := range in.code {
			if stuck, ok := in.stuck(code); ok {
				hang.Stuck = append(hang.Stuck, stuck)
			}
		}
	}
	return err
}

func (in *instance) Conditions() backend.Conditions {
	return backend.Conditions{Workers: len(in.shares), Emulated: backend.Emulated(in.job.Layout.Program)}
}

func (in *instance) Close() error {
	var errs []error
	for _, scratch := range in.scratch {
		errs = append(errs, scratch.Close())
	}
	in.tables.close()
	return errors.Join(errs...)
}
