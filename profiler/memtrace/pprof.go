package memtrace

import (
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/google/pprof/profile"

	"gpuctl/profiler/internal/stacks"
	"gpuctl/profiler/report"
)

// memoryProfile gives each layer and device sample types of its own, since pprof adds up all that share one.
// A nil one does nothing.
type memoryProfile struct {
	profile.Profile
	out       io.Writer
	columns   map[string]int
	locations map[stacks.Frame]*profile.Location
	functions map[[2]string]*profile.Function
}

func newProfile(out io.Writer) *memoryProfile {
	if out == nil {
		return nil
	}
	m := &memoryProfile{out: out, columns: map[string]int{}, locations: map[stacks.Frame]*profile.Location{}, functions: map[[2]string]*profile.Function{}}
	m.Mapping = []*profile.Mapping{{ID: 1, HasFunctions: true, HasFilenames: true, HasLineNumbers: true, HasInlineFrames: true}}
	return m
}

func (m *memoryProfile) add(p *process) {
	if m == nil {
		return
	}
	for _, pool := range p.pools {
		first := m.column(layerName(pool.layer) + "/" + pool.deviceName())
		for _, id := range slices.Sorted(maps.Keys(pool.stacks)) {
			s := pool.stacks[id]
			sample := &profile.Sample{
				Value: append(make([]int64, first), s.atPeak.bytes, s.live.bytes, s.allocated.bytes, s.allocated.blocks),
				Label: map[string][]string{"pid": {fmt.Sprint(p.file.PID)}},
			}
			for _, frame := range s.stack {
				sample.Location = append(sample.Location, m.location(frame))
			}
			m.Sample = append(m.Sample, sample)
		}
	}
}

func (m *memoryProfile) column(pool string) int {
	if _, known := m.columns[pool]; !known {
		m.columns[pool] = len(m.SampleType)
		for _, figure := range [][2]string{{"peak", "bytes"}, {"at_exit", "bytes"}, {"allocated", "bytes"}, {"allocations", "count"}} {
			m.SampleType = append(m.SampleType, &profile.ValueType{Type: pool + "/" + figure[0], Unit: figure[1]})
		}
	}
	return m.columns[pool]
}

func (m *memoryProfile) location(f *stacks.Frame) *profile.Location {
	if known := m.locations[*f]; known != nil {
		return known
	}
	// pprof strips what is in angle brackets from a name that is also the system's, so that stays empty.
	key := [2]string{f.Name(), f.File}
	if m.functions[key] == nil {
		m.functions[key] = &profile.Function{ID: uint64(len(m.Function) + 1), Name: key[0], Filename: f.File}
		m.Function = append(m.Function, m.functions[key])
	}
	location := &profile.Location{ID: uint64(len(m.Location) + 1), Mapping: m.Mapping[0], Line: []profile.Line{{Function: m.functions[key], Line: int64(f.Line)}}}
	m.locations[*f], m.Location = location, append(m.Location, location)
	return location
}

func (m *memoryProfile) write(rows report.MemoryTraces) error {
	if m == nil {
		return nil
	}
	for _, sample := range m.Sample {
		sample.Value = append(sample.Value, make([]int64, len(m.SampleType)-len(sample.Value))...)
	}
	if len(rows) > 0 {
		m.DefaultSampleType = rows[0].Layer + "/" + rows[0].Device + "/peak"
	}
	return m.Write(m.out)
}
