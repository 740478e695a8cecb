package report

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// The rows of a KernelRun that are not steps of the job. Each is both the row's step and its op.
const (
	KernelUpload   = "upload"
	KernelDownload = "download"
	// KernelTotal is all steps together, without the transfers.
	KernelTotal = "total"
)

// The back ends of a KernelRun. A software device is the CPU, so its times say nothing about a GPU.
const (
	VulkanBackend         = "vulkan"
	VulkanSoftwareBackend = "vulkan-software"
)

// KernelRun is one step of a job, in one variant of its sweeps.
type KernelRun struct {
	// Run numbers the process that measured the row, under --repeat.
	Run  int    `json:"run,omitzero"`
	Job  string `json:"job"`
	Step string `json:"step"`
	// Op is dispatch, copy, multiply, total, upload or download.
	Op      string `json:"op"`
	Variant string `json:"variant,omitzero"`
	Backend string `json:"backend"`
	// Groups and LocalSize have a dispatch's three axes.
	Groups         []int `json:"groups,omitempty"`
	LocalSize      []int `json:"localSize,omitempty"`
	NoBoundsChecks bool  `json:"noBoundsChecks,omitzero"`
	// Calls is how often the step runs in one pass. Each call is a sample.
	Calls int `json:"calls,omitzero"`
	// SizeBytes is what a transfer moves.
	SizeBytes int64  `json:"sizeBytes,omitzero"`
	Samples   int    `json:"samples,omitzero"`
	TimeUs    *Times `json:"timeUs,omitzero"`
	// Wrong counts the variant's wrong elements. It is absent if the job expects nothing.
	Wrong *int64 `json:"wrong,omitzero"`
	// Fastest marks the rows of the variant with the least median total.
	Fastest bool `json:"fastest,omitzero"`
	// Skipped says why the variant did not run.
	Skipped string `json:"skipped,omitzero"`
}

// SetTimes fills in the time from samples in microseconds.
func (r *KernelRun) SetTimes(micros []float64) { r.Samples, r.TimeUs = len(micros), Summarize(micros) }

func (r KernelRun) mode() string { return when(r.NoBoundsChecks, "no bounds checks") }

func (r KernelRun) isTransfer() bool { return r.Op == KernelUpload || r.Op == KernelDownload }

// KernelRuns are the results of kind KernelRun.
type KernelRuns []KernelRun

func (KernelRuns) kind() string { return "KernelRun" }

func (runs KernelRuns) steps() KernelRuns {
	return slices.DeleteFunc(slices.Clone(runs), KernelRun.isTransfer)
}

// measurements leaves out the transfers, which no change to a shader affects.
func (runs KernelRuns) measurements() (all []Measurement) {
	for _, r := range runs.steps() {
		all = append(all, Measurement{
			Work: joinParts(r.Job, r.Step), Variant: joinParts(r.Variant, r.mode()),
			Backend: r.Backend, Run: r.Run, TimeUs: r.TimeUs, Wrong: r.Wrong != nil && *r.Wrong > 0,
		})
	}
	return all
}

func (runs KernelRuns) table(wide bool) table {
	type k = KernelRun
	columns := slices.Concat([]column[k]{
		{"RUN", numeric | optional, func(r k) string { return count(r.Run) }},
		{"JOB", wideOnly, func(r k) string { return r.Job }},
		{"STEP", 0, func(r k) string { return r.Step }},
		{"VARIANT", optional, func(r k) string { return r.Variant }},
		{"BACKEND", 0, func(r k) string { return r.Backend }},
		{"GROUPS", numeric | optional, func(r k) string { return extent(r.Groups) }},
		{"LOCAL", numeric | optional, func(r k) string { return extent(r.LocalSize) }},
		{"CALLS", numeric | optional, func(r k) string { return count(r.Calls) }},
		{"SIZE(B)", numeric | optional, func(r k) string { return count(r.SizeBytes) }},
		{"SAMPLES", numeric | wideOnly, func(r k) string { return count(r.Samples) }},
	}, timeColumns(func(r k) *Times { return r.TimeUs }), []column[k]{
		{"WRONG", numeric | optional, func(r k) string { return maybe(r.Wrong, func(n int64) string { return fmt.Sprint(n) }) }},
		{"NOTES", optional, k.notes},
	})
	t := tableOf(runs.steps(), wide, columns)
	if transfers := slices.DeleteFunc(slices.Clone(runs), func(r k) bool { return !r.isTransfer() }); len(transfers) > 0 {
		t.More = []table{tableOf(transfers, wide, columns)}
		t.More[0].Title = "Transfers"
	}
	return t
}

// extent writes sizes as in 16x16, without the ones at the end.
func extent(sizes []int) string {
	parts := make([]string, len(sizes))
	for i, size := range sizes {
		parts[i] = strconv.Itoa(size)
	}
	return strings.TrimSuffix(strings.TrimSuffix(strings.Join(parts, "x"), "x1"), "x1")
}

func (r KernelRun) notes() string {
	if r.Skipped != "" {
		return "skipped: " + r.Skipped
	}
	if r.isTransfer() {
		return ""
	}
	return joinParts(when(r.Fastest, "fastest"), when(r.Wrong == nil, "not checked"), r.mode())
}
