package nvidia

import (
	"context"
	"errors"
	"math"
	"slices"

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
	if err := in.prepare(ctx, ranks, probes+(warmup+samples)*mostCallsPerSample); err != nil {
		return backend.Timing{}, err
	}
	call := func(p *part) error { return in.launch(p, *p.device.stream) }
	single, err := in.sample(ctx, call, 1, probes)
	if in.launches += probes; err != nil {
		return backend.Timing{}, err
	}
	calls := 1
	if fastest := slices.Min(single); fastest < shortMicros && !in.needs.meeting {
		calls = int(min(math.Ceil(batchMicros/fastest), mostCallsPerSample))
	}
	micros, err := in.sample(ctx, call, calls, warmup+samples)
	if in.launches += uint64(calls * (warmup + samples)); err != nil {
		return backend.Timing{}, err
	}
	return backend.Timing{Micros: micros[warmup:], CallsPerSample: calls}, nil
}

// stopwatch is one GPU's graph: a meeting, an event, the calls, and an event.
type stopwatch struct {
	graph       *cuda.Graph
	start, stop *cuda.Event
}

// sample returns the time per call of count batches. The untimed meeting absorbs
// the delay between the launches on different GPUs.
func (in *instance) sample(ctx context.Context, call func(*part) error, calls, count int) (micros []float64, err error) {
	job := in.job
	job.Layout = program.Layout{Program: meetingProgram(len(in.parts)), ChunkBytes: 16}
	meeting, err := in.backend.load(job, needs{})
	if err != nil {
		return nil, err
	}
	owned := owner{meeting}
	defer func() { err = errors.Join(err, owned.Close()) }()
	if err := meeting.writeTables(nil); err != nil {
		return nil, err
	}
	watches := make([]stopwatch, len(in.parts))
	for i, p := range in.parts {
		w, stream := &watches[i], *p.device.stream
		if err := owned.events(p.device, &w.start, &w.stop); err != nil {
			return nil, err
		}
		if w.graph, err = stream.Capture(func() error {
			errs := []error{meeting.launch(meeting.parts[i], stream), stream.RecordInGraph(w.start)}
			for range calls {
				errs = append(errs, call(p))
			}
			return errors.Join(append(errs, stream.RecordInGraph(w.stop))...)
		}); err != nil {
			return nil, err
		}
		owned = append(owned, w.graph)
	}
	// The meeting closes first, since that stops a GPU whose peer was never launched.
	owned = append(owned, meeting)
	for range count {
		slowest, err := in.replay(ctx, watches)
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

func (in *instance) replay(ctx context.Context, watches []stopwatch) (slowest float64, err error) {
	if err := context.Cause(ctx); err != nil {
		return 0, err
	}
	in.borrowed = false
	for i, p := range in.parts {
		if err := errors.Join(watches[i].graph.Launch(), p.device.stream.Record(p.done)); err != nil {
			in.abort()
			return 0, err
		}
	}
	if err := in.Wait(ctx); err != nil {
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
