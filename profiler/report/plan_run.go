package report

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
)

// PlanRun is one plan at one size and type.
type PlanRun struct {
	// Run numbers the process that measured the row, under --repeat.
	Run  int    `json:"run,omitzero"`
	Plan string `json:"plan"`
	// File is absent for a built-in plan.
	File       string `json:"file,omitzero"`
	Collective string `json:"collective"`
	Backend    string `json:"backend"`
	Ranks      int    `json:"ranks"`
	DType      string `json:"dtype"`
	RedOp      string `json:"redop"`
	InPlace    bool   `json:"inPlace"`
	// SizeBytes is the size that ran, or the one asked for if the row was skipped.
	SizeBytes int64 `json:"sizeBytes"`
	// RequestedSizeBytes is present if the size was rounded down.
	RequestedSizeBytes int64  `json:"requestedSizeBytes,omitzero"`
	Packet             string `json:"packet,omitzero"`
	// Copies is the number of copies that a plan was widened to.
	Copies int `json:"copies,omitzero"`
	// Emulated names the channel types that loads and stores stood in for.
	Emulated     []string `json:"emulated,omitempty"`
	SharedDevice bool     `json:"sharedDevice,omitzero"`
	// CacheResident says that the buffers fit a GPU's L2 cache.
	CacheResident bool `json:"cacheResident,omitzero"`
	// Workers counts the host's threads.
	Workers int `json:"workers,omitzero"`
	// CallsPerSample is present if each sample is the mean of several calls.
	CallsPerSample int    `json:"callsPerSample,omitzero"`
	Samples        int    `json:"samples,omitzero"`
	TimeUs         *Times `json:"timeUs,omitzero"`
	// The bandwidths follow nccl-tests, and use the median time.
	AlgBWGBps *float64 `json:"algbwGBps,omitzero"`
	BusBWGBps *float64 `json:"busbwGBps,omitzero"`
	// Wrong counts elements. It is absent if the plan defines no result.
	Wrong *int64 `json:"wrong,omitzero"`
	// Skipped says why the row did not run.
	Skipped          string `json:"skipped,omitzero"`
	NearestSizeBytes int64  `json:"nearestSizeBytes,omitzero"`
}

// SetTimes fills in the time and bandwidths from samples in microseconds.
func (r *PlanRun) SetTimes(micros []float64) {
	if r.Samples, r.TimeUs = len(micros), Summarize(micros); r.TimeUs == nil || r.TimeUs.P50 == 0 {
		return
	}
	algorithm, share := float64(r.SizeBytes)/r.TimeUs.P50/1e3, float64(r.Ranks-1)/float64(r.Ranks)
	r.AlgBWGBps = new(round(algorithm))
	factors := map[string]float64{"allreduce": 2 * share, "allgather": share, "reducescatter": share, "alltoall": share, "sendrecv": 1}
	if factor, known := factors[r.Collective]; known {
		r.BusBWGBps = new(round(algorithm * factor))
	}
}

// PlanRuns are the results of kind PlanRun.
type PlanRuns []PlanRun

func (PlanRuns) kind() string { return "PlanRun" }

// CollectiveWork names a collective call, for a Measurement.
func CollectiveWork(collective, redOp string, ranks int, dtype string, inPlace bool) string {
	if redOp != "none" && redOp != "" {
		collective += " " + redOp
	}
	return joinParts(collective, fmt.Sprint(ranks, " ranks"), dtype, map[bool]string{true: "in place", false: "out of place"}[inPlace])
}

func (runs PlanRuns) measurements() (all []Measurement) {
	// Files of a folder often share a plan's name.
	files, shared := map[string]string{}, map[string]bool{}
	for _, r := range runs {
		file, seen := files[r.Plan]
		files[r.Plan], shared[r.Plan] = r.File, shared[r.Plan] || seen && file != r.File
	}
	for _, r := range runs {
		m := Measurement{
			Work: CollectiveWork(r.Collective, r.RedOp, r.Ranks, r.DType, r.InPlace), SizeBytes: cmp.Or(r.RequestedSizeBytes, r.SizeBytes), RanBytes: r.SizeBytes,
			Variant: r.Plan, Backend: r.Backend, Run: r.Run, TimeUs: r.TimeUs, Figures: map[string]float64{}, Wrong: r.Wrong != nil && *r.Wrong > 0,
		}
		if shared[r.Plan] && r.File != "" {
			m.Variant = filepath.Base(r.File)
		}
		for name, value := range map[string]*float64{"algbw": r.AlgBWGBps, "busbw": r.BusBWGBps} {
			if value != nil {
				m.Figures[name] = *value
			}
		}
		all = append(all, m)
	}
	return all
}

func (runs PlanRuns) table(wide bool) table {
	time := func(pick func(*Times) float64) func(PlanRun) string {
		return func(r PlanRun) string {
			if r.TimeUs == nil {
				return ""
			}
			return figure(pick(r.TimeUs))
		}
	}
	return tableOf(runs, wide, []column[PlanRun]{
		{"RUN", numeric | optional, func(r PlanRun) string { return count(r.Run) }},
		{"PLAN", 0, func(r PlanRun) string { return r.Plan }},
		{"COLLECTIVE", wideOnly, func(r PlanRun) string { return r.Collective }},
		{"BACKEND", 0, func(r PlanRun) string { return r.Backend }},
		{"RANKS", numeric, func(r PlanRun) string { return count(r.Ranks) }},
		{"SIZE(B)", numeric, func(r PlanRun) string { return count(r.SizeBytes) }},
		{"TYPE", 0, func(r PlanRun) string { return r.DType }},
		{"REDOP", wideOnly, func(r PlanRun) string { return r.RedOp }},
		{"IN-PLACE", wideOnly, func(r PlanRun) string { return strconv.FormatBool(r.InPlace) }},
		{"PACKET", wideOnly | optional, func(r PlanRun) string { return r.Packet }},
		{"WORKERS", numeric | wideOnly | optional, func(r PlanRun) string { return count(r.Workers) }},
		{"SAMPLES", numeric | wideOnly, func(r PlanRun) string { return count(r.Samples) }},
		{"MIN(us)", numeric | wideOnly, time(func(t *Times) float64 { return t.Min })},
		{"P50(us)", numeric, time(func(t *Times) float64 { return t.P50 })},
		{"P90(us)", numeric | wideOnly, time(func(t *Times) float64 { return t.P90 })},
		{"P99(us)", numeric, time(func(t *Times) float64 { return t.P99 })},
		{"MAX(us)", numeric | wideOnly, time(func(t *Times) float64 { return t.Max })},
		{"MEAN(us)", numeric | wideOnly, time(func(t *Times) float64 { return t.Mean })},
		{"ALGBW(GB/s)", numeric, func(r PlanRun) string { return maybe(r.AlgBWGBps, figure) }},
		{"BUSBW(GB/s)", numeric, func(r PlanRun) string { return maybe(r.BusBWGBps, figure) }},
		{"WRONG", numeric, func(r PlanRun) string {
			return maybe(r.Wrong, func(n int64) string { return strconv.FormatInt(n, 10) })
		}},
		{"FILE", wideOnly | optional, func(r PlanRun) string { return r.File }},
		{"NOTES", optional, PlanRun.notes},
	})
}

func maybe[T any](value *T, write func(T) string) string {
	if value == nil {
		return ""
	}
	return write(*value)
}

func (r PlanRun) notes() string {
	if r.Skipped != "" {
		return "skipped: " + r.Skipped
	}
	var notes []string
	note := func(applies bool, text string) {
		if applies {
			notes = append(notes, text)
		}
	}
	note(r.SharedDevice, "ranks share a GPU")
	note(r.Copies > 1, fmt.Sprintf("widened x%d", r.Copies))
	note(len(r.Emulated) > 0, "emulated "+strings.Join(r.Emulated, " and "))
	note(r.CacheResident, "fits L2")
	note(r.CallsPerSample > 1, fmt.Sprintf("%d calls a sample", r.CallsPerSample))
	note(r.TimeUs != nil && r.Wrong == nil, "no result to check")
	return strings.Join(notes, ", ")
}
