package nvidia

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"gpuctl/gpu/collective/internal/backend"
	"gpuctl/gpu/collective/internal/ptx"
	"gpuctl/gpu/internal/cuda"
)

func (in *instance) Enqueue(ctx context.Context, ranks []backend.Binding, streams []uintptr) error {
	if in.aborted() {
		return in.Wait(ctx)
	}
	if err := in.prepare(ctx, ranks, 1); err != nil {
		return err
	}
	in.launches++
	if in.borrowed = streams != nil; !in.borrowed {
		return in.enqueueOwn(in.call)
	}
	for _, p := range in.parts {
		if err := in.enqueuePart(p, in.streamsOf(p, streams)); err != nil {
			// The GPUs that were launched would spin for this one.
			in.abort()
			return err
		}
	}
	return nil
}

// call enqueues one call on each GPU's own stream.
func (in *instance) call() error {
	if in.job.Peer != "" {
		return in.callNCCL()
	}
	var errs []error
	for _, p := range in.parts {
		errs = append(errs, in.launch(p, *p.device.stream))
	}
	return errors.Join(errs...)
}

// enqueueOwn adds work to the GPUs' own streams, for Wait to wait for.
func (in *instance) enqueueOwn(enqueue func() error) error {
	err := enqueue()
	for _, p := range in.parts {
		err = errors.Join(err, p.device.stream.Record(p.done))
	}
	if err != nil {
		in.abort()
	}
	return err
}

// streamsOf returns the distinct streams of a GPU's ranks.
func (in *instance) streamsOf(p *part, handles []uintptr) []cuda.Stream {
	var streams []cuda.Stream
	for rank, handle := range handles {
		if stream := p.device.BorrowStream(handle); in.partOf(rank) == p && !slices.Contains(streams, stream) {
			streams = append(streams, stream)
		}
	}
	return streams
}

// enqueuePart launches on the first stream, and ties the others to it.
func (in *instance) enqueuePart(p *part, streams []cuda.Stream) error {
	first, others := streams[0], streams[1:]
	errs := []error{first.WaitFor(p.done)}
	for _, other := range others {
		errs = append(errs, other.Record(p.joined), first.WaitFor(p.joined))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	errs = append(errs, in.launch(p, first), first.Record(p.done))
	for _, other := range others {
		errs = append(errs, other.WaitFor(p.done))
	}
	return errors.Join(errs...)
}

func (in *instance) launch(p *part, stream cuda.Stream) error {
	if p.grid.Blocks == 0 {
		return nil
	}
	return p.kernel.Launch(stream, p.grid, uint64(p.table.Address()), uint64(in.kernel.RowBytes), uint64(p.status), uint64(in.job.Timeout))
}

// abort makes every spinning block give up. For a plan it needs no call to the driver.
func (in *instance) abort() {
	if in.status.Words[0].Store(1); in.job.Peer != "" {
		// The failure that led here is the one to report.
		_ = in.backend.leaveNCCL(true)
	}
}

func (in *instance) aborted() bool { return in.status.Words[0].Load() != 0 }

// Wait polls, so that it can watch the context and the clock. Blocks have a deadline
// of their own, which covers calls in the caller's streams.
func (in *instance) Wait(ctx context.Context) error {
	const spin, grace = time.Millisecond, 30 * time.Second
	start, abortedAt := time.Now(), time.Time{}
	for _, p := range in.parts {
		for {
			reached, err := p.done.Reached()
			quiet, proxyErr := in.serve()
			if err = errors.Join(err, proxyErr); err != nil {
				in.abort()
				return err
			}
			if reached && quiet {
				break
			}
			waited := time.Since(start)
			if abortedAt.IsZero() && (ctx.Err() != nil || !in.borrowed && waited > in.job.Timeout) {
				in.abort()
				abortedAt = time.Now()
			}
			if !abortedAt.IsZero() && time.Since(abortedAt) > grace {
				return fmt.Errorf("GPU %d did not stop within %v of being told to", p.device.Device.Ordinal, grace)
			}
			if waited > spin && !in.proxy.active() {
				time.Sleep(min(waited/16, 10*time.Millisecond))
			}
		}
	}
	switch {
	case !in.aborted():
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	return in.hang()
}

// hang gathers the blocks' reports about the first call that failed.
func (in *instance) hang() error {
	hang := &backend.HangError{Timeout: in.job.Timeout}
	first := uint64(math.MaxUint64)
	for block := range in.local.Program.Blocks {
		for c := range in.kernel.Copies {
			var report []byte
			for word := range ptx.ReportBytes / 4 {
				report = binary.LittleEndian.AppendUint32(report, in.status.Words[in.reportOffset(c, block)/4+word].Load())
			}
			call, stuck := in.kernel.Stuck(c, block, report)
			if call != 0 && call < first {
				first, hang.Stuck = call, nil
			}
			if call == first && !slices.Contains(hang.Stuck, stuck) {
				hang.Stuck = append(hang.Stuck, stuck)
			}
		}
	}
	return hang
}
