package nvidia

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"gpuctl/gpu/collective/internal/backend"
	"gpuctl/gpu/collective/internal/check"
	"gpuctl/gpu/gputest"
	"gpuctl/gpu/tensor"
	"gpuctl/plans/algorithms"
	"gpuctl/plans/plantest"
	"gpuctl/plans/program"
	"gpuctl/profiler/report"
)

const benchRanks = 8

func must(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// racer is a checked plan with all its ranks on one GPU, and its median time.
type racer struct {
	*instance
	t      testing.TB
	micros float64
	calls  int
}

func newRacer(t testing.TB, driver string, p *program.Program, size int64) racer {
	b, err := Open(Options{Driver: driver, Devices: []int{0}})
	must(t, err)
	t.Cleanup(func() { must(t, b.Close()) })
	layout, err := p.Layout(max(size, p.Sizes().Min))
	must(t, err)
	trial, err := check.NewTrial(t.Context(), b, backend.Job{Layout: layout, DType: tensor.Float32, Packet: backend.LL16, Timeout: time.Minute})
	must(t, err)
	t.Cleanup(func() { must(t, trial.Close()) })
	must(t, trial.Check(t.Context(), ""))
	timing, err := trial.Instance.Time(t.Context(), trial.Bindings, 5, 30)
	must(t, err, trial.Check(t.Context(), ""))
	return racer{trial.Instance.(*instance), t, report.Summarize(timing.Micros).P50, timing.CallsPerSample}
}

// against times another call as the plan was timed.
func (r racer) against(call func() error) float64 {
	micros, err := r.sample(r.t.Context(), call, r.calls, 35)
	must(r.t, err)
	return report.Summarize(micros[5:]).P50
}

// copyMicros is the bound: an allreduce must read and write every rank's buffer once.
func (r racer) copyMicros() float64 {
	d, bytes := r.parts[0].device, r.job.Layout.Size()*int64(len(r.job.Layout.Program.Ranks))
	from, fromErr := r.owned.alloc(d, bytes)
	to, toErr := r.owned.alloc(d, bytes)
	must(r.t, fromErr, toErr)
	return r.against(func() error { return d.stream.Copy(to, from) })
}

func (r racer) emptyLaunchMicros() float64 {
	kernel, err := r.parts[0].device.compile(".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry plan()\n{\nret;\n}\n")
	must(r.t, err)
	return r.against(func() error { return kernel.Launch(*r.parts[0].device.stream, r.parts[0].grid) })
}

func builtIn(t testing.TB, name string, ranks int) *program.Program {
	algorithm, _ := algorithms.Find(name)
	plan, err := algorithm.Plan(algorithms.Options{Ranks: ranks})
	must(t, err)
	return plantest.Lower(t, plan)
}

func onGPU(b *testing.B, builtInName, corpusName string, race func(*testing.B, *program.Program)) {
	gputest.NeedGPU(b)
	b.Run(builtInName, func(b *testing.B) { race(b, builtIn(b, builtInName, benchRanks)) })
	b.Run(corpusName, func(b *testing.B) {
		plantest.Corpus(b)
		race(b, plantest.Lower(b, plantest.Load(b, filepath.Join(os.Getenv("GPUCTL_PLAN_CORPUS"), corpusName))))
	})
}

func BenchmarkBandwidthOnOneGPU(b *testing.B) {
	onGPU(b, "allreduce/direct", "dsl/single_allreduce_r8.json", func(b *testing.B, p *program.Program) {
		r := newRacer(b, "", p, 256<<20)
		b.ReportMetric(1e3*r.micros, "ns/op")
		b.ReportMetric(100*r.copyMicros()/r.micros, "%-of-copy")
	})
}

func BenchmarkLatencyOnOneGPU(b *testing.B) {
	onGPU(b, "allreduce/one-shot", "dsl/single_allreduce_pkt_r8.json", func(b *testing.B, p *program.Program) {
		r := newRacer(b, "", p, 0)
		b.ReportMetric(1e3*r.micros, "ns/op")
		b.ReportMetric(r.micros-r.emptyLaunchMicros(), "us-over-empty-launch")
	})
}

// The stand-in counts instructions and bytes, so this shows only that the baselines run and do less than the plan.
func TestBaselinesRunOnTheStandIn(t *testing.T) {
	r := newRacer(t, gputest.NewCUDA(t, gputest.CUDAOptions{}).Path, builtIn(t, "allreduce/direct", 2), 256)
	if copied, launched := r.copyMicros(), r.emptyLaunchMicros(); min(copied, launched) <= 0 || max(copied, launched) >= r.micros {
		t.Errorf("copy %v, empty launch %v, plan %v", copied, launched, r.micros)
	}
}
