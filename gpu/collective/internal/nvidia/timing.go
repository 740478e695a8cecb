package nvidia

import (
	"context"
	"errors"
	"math"
	"slices"

	"gpuctl/gpu/cluster"
	"gpuctl/gpu/collective/internal/backend"
	"gpuctl/gpu/internal/cuda"
	"gpuctl/plans/program"
)

const (
	// Events resolve about half a microsecond, so calls under shortMicros are timed in batches.
	shortMicros, batchMicros = 25.0, 100.0
	mostCallsPerSample       = 32
	// probes is the number of single calls that decide on the batch.
	probes = 3
)

// Time replays a graph on each GPU. A sample is the slowest GPU's time between two events.
func (in *instance) Time(ctx context.Context, ranks []backend.Binding, warmup, samples int) (backend.Timing, error) {
	if err := in.prepare(ctx, ranks, (probes+warmup+samples)*(1+mostCallsPerSample)); err != nil {
		return backend.Timing{}, err
	}
	single, err := in.sample(ctx, in.call, 1, probes)
	if err = backend.Settle(ctx, in.job.World, "timing single calls", err); err != nil {
		return backend.Timing{}, err
	}
	fastest, err := cluster.Combine(ctx, in.job.World, "choosing a batch", slices.Min(single), nil, slices.Max[[]float64])
	if err != nil {
		return backend.Timing{}, err
	}
	calls := 1
	if fastest < shortMicros && !in.needs.meeting {
		calls = int(min(math.Ceil(batchMicros/fastest), mostCallsPerSample))
	}
	micros, err := in.sample(ctx, in.call, calls, warmup+samples)
	if err != nil {
		return backend.Timing{}, err
	}
	return backend.Timing{Micros: micros[warmup:], CallsPerSample: calls}, nil
}

// stopwatch is one GPU's graph: a meeting, an event, the calls, and an event.
type stopwatch struct {
	graph       *cuda.Graph
	start, stop *cuda.Event
}

// sample returns the time per call of count batches. The untimed meeting absorbs the delay
// between the launches on this process's GPUs, and an untimed call that between processes.
func (in *instance) sample(ctx context.Context, call func() error, calls, count int) (micros []float64, err error) {
	job := backend.Job{Layout: program.Layout{Program: meetingProgram(len(in.parts)), ChunkBytes: 16}, DType: in.job.DType, Packet: in.job.Packet, Timeout: in.job.Timeout}
	meeting, err := in.backend.load(ctx, job, needs{})
	if err != nil {
		return nil, err
	}
	var owned owner
	// The meeting closes first, since that stops a GPU whose peer was never launched.
	defer func() { err = errors.Join(err, meeting.Close(), owned.Close()) }()
	if err := meeting.writeTables(nil); err != nil {
		return nil, err
	}
	untimed := 0
	if in.job.World != nil && !in.needs.meeting {
		untimed = 1
	}
	watches := make([]stopwatch, len(in.parts))
	record := func(event func(stopwatch) *cuda.Event) (err error) {
		for i, p := range in.parts {
			err = errors.Join(err, p.device.stream.RecordInGraph(event(watches[i])))
		}
		return err
	}
	if err := in.capture(watches, &owned, func() error {
		return errors.Join(meeting.call(), repeat(untimed, call), record(func(w stopwatch) *cuda.Event { return w.start }),
			repeat(calls, call), record(func(w stopwatch) *cuda.Event { return w.stop }))
	}); err != nil {
		return nil, err
	}
	for range count {
		slowest, err := in.replay(ctx, watches, untimed+calls)
		if err == nil && meeting.aborted() {
			err = meeting.hang()
		}
		if err != nil {
			return nil, err
		}
		micros = append(micros, slowest/float64(calls))
	}
	return micros, nil
}

func repeat(times int, call func() error) (err error) {
	for ; times > 0 && err == nil; times-- {
		err = call()
	}
	return err
}

// capture records the streams of the GPUs that have a watch all at once, as NCCL needs.
func (in *instance) capture(watches []stopwatch, owned *owner, enqueue func() error) (err error) {
	if len(watches) == 0 {
		return enqueue()
	}
	last := len(watches) - 1
	w, d := &watches[last], in.parts[last].device
	if err := owned.events(d, &w.start, &w.stop); err != nil {
		return err
	}
	if w.graph, err = d.stream.Capture(func() error { return in.capture(watches[:last], owned, enqueue) }); w.graph != nil {
		*owned = append(*owned, w.graph)
	}
	return err
}

func (in *instance) replay(ctx context.Context, watches []stopwatch, calls int) (slowest float64, err error) {
	if err := context.Cause(ctx); err != nil {
		return 0, err
	}
	in.borrowed, in.launches = false, in.launches+uint64(calls)
	err = in.enqueueOwn(func() (err error) {
		for _, w := range watches {
			err = errors.Join(err, w.graph.Launch())
		}
		return err
	})
	if err == nil {
		err = in.Wait(ctx)
	}
	// No process starts the next sample before all have ended this one.
	if err := backend.Settle(ctx, in.job.World, "timing", err); err != nil {
		return 0, err
	}
	for _, w := range watches {
		micros, err := w.stop.MicrosSince(w.start)
		if err != nil {
			return 0, err
		}
		slowest = max(slowest, micros)
	}
	return slowest, nil
}

// meetingProgram makes one block on each GPU wait for all the others.
func meetingProgram(devices int) *program.Program {
	p := &program.Program{Ranks: make([]program.Rank, devices), Blocks: make([]program.Block, devices), ThreadsPerBlock: 32, Alignment: 16}
	for _, kind := range []program.Kind{program.Signal, program.Wait} {
		for pair := range devices * devices {
			waiter, signaller := pair/devices, pair%devices
			rank, op := waiter, program.Op{Name: "meeting of the GPUs before a sample", Inner: -1}
			if kind == program.Signal {
				rank, p.Counters = signaller, append(p.Counters, program.Counter{Kind: program.MemoryChannel, Rank: waiter, Peer: signaller})
			}
			block := &p.Blocks[rank]
			block.Rank, block.Steps = rank, append(block.Steps, program.Step{Kind: kind, Counter: int32(pair), Queue: program.NoQueue, Op: op})
		}
	}
	return p
}
