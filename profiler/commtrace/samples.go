package commtrace

import (
	"math/rand/v2"

	"gpuctl/profiler/report"
)

// samples summarises times in bounded memory. Past mostSamples, percentiles come from an even random choice of them.
type samples struct {
	count            int64
	sum, least, most float64
	kept             []float64
	random           *rand.Rand
}

const mostSamples = 1 << 16

func (s *samples) add(nanoseconds int64) {
	time := float64(nanoseconds)
	if s.count == 0 {
		// The seed is fixed so that a trace always gives the same report.
		s.least, s.random = time, rand.New(rand.NewPCG(1, 1))
	}
	s.count, s.sum, s.least, s.most = s.count+1, s.sum+time, min(s.least, time), max(s.most, time)
	if s.count <= mostSamples {
		s.kept = append(s.kept, time/1e3)
	} else if at := s.random.Int64N(s.count); at < mostSamples {
		s.kept[at] = time / 1e3
	}
}

func (s *samples) summary() *report.Times {
	times := report.Summarize(s.kept)
	if s.count > mostSamples {
		times.Min, times.Max, times.Mean = s.least/1e3, s.most/1e3, s.sum/float64(s.count)/1e3
	}
	return times
}
