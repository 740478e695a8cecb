// Package perfetto streams a timeline in Chrome's JSON trace format, which ui.perfetto.dev opens.
package perfetto

import (
	"bufio"
	"cmp"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"gpuctl/profiler/internal/tracefile"
)

// Writer keeps its first error for Close. Times are those of a trace's records.
type Writer struct {
	out *bufio.Writer
	err error
	// origin is the wall time of the first process. Wall times line up processes on different machines.
	origin uint64
	events int
}

type event struct {
	Name     string         `json:"name"`
	Phase    string         `json:"ph"`
	PID      uint32         `json:"pid"`
	TID      uint32         `json:"tid"`
	Micros   float64        `json:"ts"`
	Duration *float64       `json:"dur,omitzero"`
	Args     map[string]any `json:"args,omitempty"`
}

// NewWriter starts a timeline. Its earliest process must come first.
func NewWriter(out io.Writer) *Writer {
	w := &Writer{out: bufio.NewWriter(out)}
	_, w.err = w.out.WriteString(`{"traceEvents":[`)
	return w
}

func (w *Writer) write(process *tracefile.File, time uint64, e event) {
	separator := ",\n"
	if w.events++; w.events == 1 {
		w.origin, separator = process.WallStart, "\n"
	}
	e.PID, e.TID, e.Micros = process.PID, process.PID, float64(max(int64(process.WallStart-w.origin+time-process.Start), 0))/1e3
	_, err := w.out.WriteString(separator)
	w.err = cmp.Or(w.err, err, json.MarshalWrite(w.out, e, jsontext.AllowInvalidUTF8(true)))
}

// NameProcess labels a process's tracks.
func (w *Writer) NameProcess(process *tracefile.File, name string) {
	w.write(process, process.Start, event{Name: "process_name", Phase: "M", Args: map[string]any{"name": name}})
}

// Slice draws a span of time.
func (w *Writer) Slice(process *tracefile.File, name string, from, to uint64) {
	w.write(process, from, event{Name: name, Phase: "X", Duration: new(float64(to-from) / 1e3)})
}

// Counter sets a track's value from a time on.
func (w *Writer) Counter(process *tracefile.File, name, unit string, time uint64, value int64) {
	w.write(process, time, event{Name: name, Phase: "C", Args: map[string]any{unit: value}})
}

// Close ends the timeline, and leaves the underlying writer open.
func (w *Writer) Close() error {
	_, err := w.out.WriteString("\n]}\n")
	return cmp.Or(w.err, err, w.out.Flush())
}
