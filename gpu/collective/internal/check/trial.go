// Package check runs a job on known inputs, and compares its output bit for bit.
package check

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sync/errgroup"

	"gpuctl/gpu/cluster"
	"gpuctl/gpu/collective/internal/backend"
	"gpuctl/gpu/collective/internal/pattern"
	"gpuctl/gpu/tensor"
	"gpuctl/plans/program"
)

// Trial is a loaded job with buffers of its own. All processes must call its methods, and all get the same outcome.
type Trial struct {
	Instance backend.Instance
	Bindings []backend.Binding
	job      backend.Job
	buffers  [2]*backend.Buffers
	round    int
}

// NewTrial allocates a job's buffers and loads it.
func NewTrial(ctx context.Context, b backend.Backend, job backend.Job) (_ *Trial, err error) {
	t := &Trial{job: job, Bindings: make([]backend.Binding, len(job.Layout.Program.Ranks))}
	for _, buffer := range []program.Buffer{program.Input, program.Output} {
		if t.buffers[buffer], err = backend.Allocate(ctx, b, job, func(rank int) int64 { return backend.OwnBytes(job.Layout, rank, buffer) }); err != nil {
			return nil, errors.Join(err, t.Close())
		}
		for rank := range t.Bindings {
			t.Bindings[rank][buffer] = t.buffers[buffer].Address(rank)
		}
	}
	instance, err := b.Load(ctx, job)
	if err != nil {
		return nil, errors.Join(err, t.Close())
	}
	t.Instance = instance
	return t, nil
}

// Close frees the instance and the buffers.
func (t *Trial) Close() error {
	if t == nil {
		return nil
	}
	var err error
	if t.Instance != nil {
		err = t.Instance.Close()
	}
	err = errors.Join(err, t.buffers[0].Close(), t.buffers[1].Close())
	*t = Trial{}
	return err
}

// Check makes one call on inputs that no earlier call had. If saveDir is set,
// inputs and outputs are stored there, right or wrong.
func (t *Trial) Check(ctx context.Context, saveDir string) error {
	p := t.job.Layout.Program
	reduce := p.Reduce
	if p.HasPostcondition() && !p.Collective.Reduces() {
		reduce = program.NoReduce
	} else if reduce != program.Min && reduce != program.Max {
		reduce = program.Sum
	}
	inputs := pattern.New(t.job.DType, reduce, len(p.Ranks), t.round)
	t.round++
	// In place, the input overwrites part of the poison.
	err := errors.Join(
		t.fill(ctx, program.Output, func(data []byte, _ int, _ int64) { pattern.Poison(data) }),
		t.fill(ctx, program.Input, inputs.Input), t.save(saveDir, program.Input, "in"))
	if err := t.job.World.Meet(ctx, "filling buffers", err); err != nil {
		return err
	}
	if err = t.Instance.Enqueue(ctx, t.Bindings, nil); err == nil {
		err = t.Instance.Wait(ctx)
	}
	if err := backend.Settle(ctx, t.job.World, "making a checked call", err); err != nil {
		return err
	}
	wrong, err := t.compare(ctx, inputs)
	wrong, err = cluster.Combine(ctx, t.job.World, "checking", wrong, errors.Join(err, t.save(saveDir, program.Output, "out")), mergeWrong)
	if err == nil && wrong.Elements > 0 {
		return &wrong
	}
	return err
}

// place returns the memory that holds a rank's input or output, and where it starts.
func (t *Trial) place(rank int, b program.Buffer) (backend.Memory, int64) {
	home, chunk := t.job.Layout.Program.Home(rank, b)
	return t.buffers[home].Memory[rank], int64(chunk) * t.job.Layout.ChunkBytes
}

// piece is a run of bytes within one of several numbered things.
type piece struct {
	of            int
	offset, bytes int64
}

const pieceBytes = 512 << 10

// eachPiece cuts things into pieces and visits them on all cores. A visitor gets
// two buffers of the piece's length.
func eachPiece(ctx context.Context, lengths []int64, visit func(p piece, a, b []byte) error) error {
	group, ctx := errgroup.WithContext(ctx)
	pieces := make(chan piece)
	longest := int64(0)
	for _, length := range lengths {
		longest = max(longest, min(length, pieceBytes))
	}
	for range runtime.GOMAXPROCS(0) {
		group.Go(func() error {
			a, b := make([]byte, longest), make([]byte, longest)
			for p := range pieces {
				if err := visit(p, a[:p.bytes], b[:p.bytes]); err != nil {
					return err
				}
			}
			return nil
		})
	}
	group.Go(func() error {
		defer close(pieces)
		for i, length := range lengths {
			for offset := int64(0); offset < length; offset += pieceBytes {
				select {
				case pieces <- piece{i, offset, min(pieceBytes, length-offset)}:
				case <-ctx.Done():
					return context.Cause(ctx)
				}
			}
		}
		return nil
	})
	return group.Wait()
}

func (t *Trial) fill(ctx context.Context, b program.Buffer, content func(data []byte, rank int, offset int64)) error {
	lengths := make([]int64, len(t.Bindings))
	for rank := range lengths {
		if t.job.Local(rank) {
			lengths[rank] = t.job.Layout.Bytes(rank, b)
		}
	}
	return eachPiece(ctx, lengths, func(p piece, data, _ []byte) error {
		content(data, p.of, p.offset)
		memory, start := t.place(p.of, b)
		_, err := memory.WriteAt(data, start+p.offset)
		return err
	})
}

func (t *Trial) save(dir string, b program.Buffer, suffix string) error {
	if dir == "" {
		return nil
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	for i := range t.job.RanksEach() {
		rank := t.job.FirstRank() + i
		file, err := os.Create(filepath.Join(dir, fmt.Sprintf("rank%d.%s.npy", rank, suffix)))
		if err != nil {
			return err
		}
		memory, start := t.place(rank, b)
		bytes := t.job.Layout.Bytes(rank, b)
		err = tensor.WriteNPY(file, t.job.DType, bytes/int64(t.job.DType.Size()), io.NewSectionReader(memory, start, bytes))
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	return nil
}
