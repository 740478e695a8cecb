package collective

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sort"

	"gpuctl/gpu/collective/internal/backend"
	"gpuctl/gpu/collective/internal/check"
	"gpuctl/gpu/tensor"
	"gpuctl/plans/program"
)

// MaxSamples bounds a Case's Warmup and Samples.
const MaxSamples = 1_000_000

// Case is one thing to measure.
type Case struct {
	Program *program.Program
	// SizeBytes is that of one rank's larger buffer. It is rounded down to what the program accepts.
	SizeBytes int64
	DType     tensor.DType
	// Packet defaults to LL16.
	Packet Packet
	// Samples of 0 chooses by size.
	Warmup, Samples int
	// SaveDir, if set, gets each rank's input and output of the last check as .npy files.
	SaveDir string
}

// Conditions are what a reader must know to judge a time.
type Conditions = backend.Conditions

// WrongDataError says that a plan's output was not the collective's result.
type WrongDataError = check.WrongDataError

// Measurement is the outcome of a Case.
type Measurement struct {
	// SizeBytes is the size that ran.
	SizeBytes int64
	// Checked is false for a program that defines no result.
	Checked bool
	// Micros holds the time of each sample in microseconds, per call.
	Micros         []float64
	CallsPerSample int
	Conditions
}

// Measure checks a program's output, times it, and checks it again on new inputs.
// A size that the program or the memory does not allow gives a *program.SizeError,
// and wrong output a *WrongDataError. With an error there are no times.
func (e *Executor) Measure(ctx context.Context, c Case) (m Measurement, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	c.Packet = cmp.Or(c.Packet, LL16)
	switch err := checkTypes(c.DType, c.Packet); {
	case err != nil:
		return m, err
	case e.backend == nil:
		return m, errClosed
	case min(c.Warmup, c.Samples) < 0 || max(c.Warmup, c.Samples) > MaxSamples:
		return m, fmt.Errorf("warm-up calls and samples must each be 0 to %d", MaxSamples)
	}
	if err := e.loaded.wait(ctx); err != nil {
		return m, err
	}
	layout, err := e.fittingLayout(c.Program, c.SizeBytes)
	if err != nil {
		return m, err
	}
	m, err = e.measure(ctx, c, backend.Job{Layout: layout, DType: c.DType, Packet: c.Packet, Timeout: e.options.Timeout})
	if errors.Is(err, backend.ErrNoMemory) {
		err = &program.SizeError{Cause: err.Error()}
	}
	return m, err
}

func (e *Executor) fittingLayout(p *program.Program, size int64) (program.Layout, error) {
	layout, err := p.Layout(size)
	if err != nil {
		return layout, err
	}
	if fits, err := e.backend.Fits(layout); fits || err != nil {
		return layout, err
	}
	sizes := p.Sizes()
	fitting := sort.Search(int((layout.Size()-sizes.Min)/sizes.Step), func(i int) bool {
		smaller, _ := p.Layout(sizes.Min + int64(i)*sizes.Step)
		fits, _ := e.backend.Fits(smaller)
		return !fits
	})
	tooLarge := &program.SizeError{Cause: "too large for the memory that is free"}
	if fitting > 0 {
		tooLarge.Nearest = sizes.Min + int64(fitting-1)*sizes.Step
	}
	return layout, tooLarge
}

func (e *Executor) measure(ctx context.Context, c Case, job backend.Job) (m Measurement, err error) {
	m = Measurement{SizeBytes: job.Layout.Size(), Checked: c.Program.HasPostcondition()}
	trial, err := check.NewTrial(e.backend, job)
	if err != nil {
		return m, err
	}
	defer func() { err = errors.Join(err, trial.Close()) }()
	m.Conditions = trial.Instance.Conditions()
	if err := trial.Check(ctx, c.SaveDir); err != nil {
		return m, err
	}
	timing, err := trial.Instance.Time(ctx, trial.Bindings, c.Warmup, cmp.Or(c.Samples, defaultSamples(job.Layout)))
	if err != nil {
		return m, err
	}
	if c.Program.DoubleScratch {
		// Two calls in a row use both halves.
		if err := trial.Check(ctx, c.SaveDir); err != nil {
			return m, err
		}
	}
	if err := trial.Check(ctx, c.SaveDir); err != nil {
		return m, err
	}
	m.Micros, m.CallsPerSample = timing.Micros, timing.CallsPerSample
	return m, nil
}

// defaultSamples takes many samples where they are cheap, and at least nccl-tests' 20.
func defaultSamples(l program.Layout) int {
	const budgetBytes = 512 << 20
	return int(min(max(budgetBytes/l.Size()/int64(len(l.Program.Ranks)), 20), 500))
}
