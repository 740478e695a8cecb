package report

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/olekukonko/tablewriter"
	"github.com/olekukonko/tablewriter/renderer"
	"github.com/olekukonko/tablewriter/tw"
)

// absent stands in a table for what was not measured.
const absent = "-"

// table is results as people read them.
type table struct {
	Title   string
	Columns []heading
	Rows    [][]string
	// More tables and then Findings follow it.
	More     []table
	Findings []Finding
}

type heading struct {
	Name    string
	Numeric bool
}

// column says how to show one thing about a result.
type column[R any] struct {
	name  string
	style columnStyle
	cell  func(R) string
}

type columnStyle int

const (
	numeric columnStyle = 1 << iota
	wideOnly
	// optional columns are left out if they would be empty.
	optional
)

func tableOf[R any](results []R, wide bool, columns []column[R]) table {
	t := table{Rows: make([][]string, len(results))}
	for _, c := range columns {
		empty := !slices.ContainsFunc(results, func(r R) bool { return c.cell(r) != "" })
		if c.style&wideOnly != 0 && !wide || c.style&optional != 0 && empty {
			continue
		}
		t.Columns = append(t.Columns, heading{c.name, c.style&numeric != 0})
		for i, r := range results {
			cell := Printable(c.cell(r))
			if cell == "" {
				cell = absent
			}
			t.Rows[i] = append(t.Rows[i], cell)
		}
	}
	return t
}

// timeColumns are the figures of a Times.
func timeColumns[R any](of func(R) *Times) []column[R] {
	cell := func(pick func(Times) float64) func(R) string {
		return func(r R) string { return maybe(of(r), func(t Times) string { return figure(pick(t)) }) }
	}
	return []column[R]{
		{"MIN(us)", numeric | wideOnly, cell(func(t Times) float64 { return t.Min })},
		{"P50(us)", numeric, cell(func(t Times) float64 { return t.P50 })},
		{"P90(us)", numeric | wideOnly, cell(func(t Times) float64 { return t.P90 })},
		{"P99(us)", numeric, cell(func(t Times) float64 { return t.P99 })},
		{"MAX(us)", numeric | wideOnly, cell(func(t Times) float64 { return t.Max })},
		{"MEAN(us)", numeric | wideOnly, cell(func(t Times) float64 { return t.Mean })},
	}
}

// count writes a number that is absent when it is 0.
func count[N int | int64](n N) string {
	if n == 0 {
		return ""
	}
	return strconv.FormatInt(int64(n), 10)
}

// Printable escapes control characters, so that a name from a file cannot steer a terminal.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

func (t table) writeText(w io.Writer) error {
	var text bytes.Buffer
	for i, part := range append([]table{t}, t.More...) {
		if len(part.Rows) == 0 {
			continue
		}
		if i > 0 {
			text.WriteString("\n")
		}
		if part.Title != "" {
			text.WriteString(part.Title + ":\n")
		}
		if err := part.align(&text); err != nil {
			return err
		}
	}
	for _, f := range t.Findings {
		fmt.Fprintf(&text, "\n%s\n", f)
	}
	_, err := text.WriteTo(w)
	return err
}

func (t table) align(out *bytes.Buffer) error {
	var padded bytes.Buffer
	names, alignment := make([]string, len(t.Columns)), make(tw.Alignment, len(t.Columns))
	for i, c := range t.Columns {
		if names[i], alignment[i] = c.Name, tw.AlignLeft; c.Numeric {
			alignment[i] = tw.AlignRight
		}
	}
	writer := tablewriter.NewTable(&padded,
		tablewriter.WithRenderer(renderer.NewBlueprint(tw.Rendition{
			Borders: tw.BorderNone, Settings: tw.Settings{Separators: tw.SeparatorsNone, Lines: tw.LinesNone},
		})),
		tablewriter.WithPadding(tw.Padding{Right: "   ", Overwrite: true}),
		tablewriter.WithAlignment(alignment),
		tablewriter.WithHeaderAutoFormat(tw.Off),
		tablewriter.WithHeaderAutoWrap(tw.WrapNone),
		tablewriter.WithRowAutoWrap(tw.WrapNone),
	)
	if names[0] != "" {
		writer.Header(names)
	}
	if err := writer.Bulk(t.Rows); err != nil {
		return err
	}
	if err := writer.Render(); err != nil {
		return err
	}
	for line := range strings.Lines(padded.String()) {
		out.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	return nil
}
