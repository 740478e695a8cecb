package report

import (
	"reflect"
	"slices"
	"strings"
)

// Measurement is a result of any kind, as comparisons, requirements and charts see it.
type Measurement struct {
	// Work and SizeBytes say what was asked for, as in "allreduce sum, 2 ranks, float32, in place". The size may be 0.
	Work      string
	SizeBytes int64
	// RanBytes is the size that ran, if it was rounded.
	RanBytes int64
	// Variant says how the work was done, such as by which plan.
	Variant string
	// Backend says on what kind of thing it ran. Times from different ones are not compared.
	Backend string
	// Run numbers the process that measured it, from 1, if there were several.
	Run int
	// TimeUs is nil if the work was skipped or went wrong.
	TimeUs *Times
	// Figures are other things that a requirement can name, such as busbw.
	Figures map[string]float64
	// Bytes is set, in place of a time, for an exact amount of memory. One that is absent from a report is 0.
	Bytes *int64
	Wrong bool
}

// Name joins the work and its size.
func (m Measurement) Name() string {
	if m.SizeBytes == 0 {
		return m.Work
	}
	return m.Work + ", " + FormatSize(m.SizeBytes)
}

type measured interface{ measurements() []Measurement }

// Measurements returns the report's rows, and whether its kind has any that can be measured.
func (r *Report) Measurements() ([]Measurement, bool) {
	results, ok := r.Results.(measured)
	if !ok {
		return nil, false
	}
	return results.measurements(), true
}

// Join makes one report of the runs of a command. Each result must have a Run field, which gets its run's number.
func Join(runs []*Report) *Report {
	joined := *runs[0]
	all := reflect.Zero(reflect.TypeOf(joined.Results))
	joined.Findings = nil
	for i, run := range runs {
		first := all.Len()
		all = reflect.AppendSlice(all, reflect.ValueOf(run.Results))
		for row := first; row < all.Len(); row++ {
			all.Index(row).FieldByName("Run").SetInt(int64(i + 1))
		}
		for _, f := range run.Findings {
			if !slices.ContainsFunc(joined.Findings, func(known Finding) bool { return known.String() == f.String() }) {
				joined.Findings = append(joined.Findings, f)
			}
		}
	}
	joined.Results = all.Interface().(Results)
	return &joined
}

// joinParts makes a name of the parts that are not empty.
func joinParts(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")
}
