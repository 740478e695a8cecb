package report

import (
	"math"
	"slices"
	"strconv"
)

// Times summarises samples.
type Times struct {
	Min  float64 `json:"min"`
	P50  float64 `json:"p50"`
	P90  float64 `json:"p90"`
	P99  float64 `json:"p99"`
	Max  float64 `json:"max"`
	Mean float64 `json:"mean"`
}

// Summarize returns nil if there are no samples. The median of an even count is the
// mean of the middle two. P90 and P99 are the smallest samples with at least that
// share at or below them, so few samples never hide the tail.
func Summarize(samples []float64) *Times {
	n := len(samples)
	if n == 0 {
		return nil
	}
	sorted, sum := slices.Sorted(slices.Values(samples)), 0.0
	for _, s := range sorted {
		sum += s
	}
	percentile := func(p int) float64 { return round(sorted[(n*p+99)/100-1]) }
	median := (sorted[(n-1)/2] + sorted[n/2]) / 2
	return &Times{round(sorted[0]), round(median), percentile(90), percentile(99), percentile(100), round(sum / float64(n))}
}

// round keeps six significant digits, which is more than any of our clocks gives.
func round(v float64) float64 {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(v, 'g', 6, 64), 64)
	return rounded
}

// figure writes a measured value for a table, with at least three significant digits.
func figure(v float64) string {
	decimals := 2
	if v > 0 && v < 1 {
		decimals -= int(math.Floor(math.Log10(v)))
	}
	return strconv.FormatFloat(v, 'f', decimals, 64)
}
