package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// chart is a drawing in pixels, for the page.
type chart struct {
	Title, Caption string
	Width, Height  int
	Rules, Strokes []stroke
	Dots           []dot
	Labels         []label
	Legend         []legendEntry
}

type stroke struct{ Path, Class, Title string }

type dot struct {
	X, Y         float64
	Class, Title string
}

type label struct {
	X, Y         float64
	Anchor, Text string
}

type legendEntry struct{ Class, Text string }

// charted results add charts of their own to those of their measurements.
type charted interface{ charts() []*chart }

// axis maps values to pixels.
type axis struct {
	title string
	// base is that of a logarithmic axis. With 0 the axis is linear, and includes 0.
	base   float64
	format func(float64) string

	low, high, from, to float64
	ticks               []float64
}

func timeAxis() axis { return axis{title: "time (µs)", base: 10, format: plain} }

func sizeAxis() axis {
	return axis{title: "size (bytes)", base: 2, format: func(v float64) string { return FormatSize(int64(v)) }}
}

func ratioAxis(title string) axis {
	return axis{title: title, base: 2, format: func(v float64) string { return plain(v) + "×" }}
}

func plain(v float64) string { return strconv.FormatFloat(round(v), 'f', -1, 64) }

// fit chooses round ends and at most about nine ticks.
func (a *axis) fit(values []float64, from, to float64) {
	a.from, a.to = from, to
	low, high := a.scaled(slices.Min(values)), a.scaled(slices.Max(values))
	step := max(math.Ceil((high-low)/9), 1)
	if a.base == 0 {
		if low, high = min(low, 0), max(high, 0); low == high {
			high = 1
		}
		step = math.Pow(10, math.Floor(math.Log10((high-low)/2)))
		step *= []float64{1, 2, 5}[min(int((high-low)/step/6), 2)]
	}
	a.low = math.Floor(low/step+1e-9) * step
	a.high = max(math.Ceil(high/step-1e-9)*step, a.low+step)
	for i := range int(math.Round((a.high-a.low)/step)) + 1 {
		tick := a.low + float64(i)*step
		if a.base != 0 {
			tick = math.Pow(a.base, tick)
		}
		a.ticks = append(a.ticks, tick)
	}
}

func (a *axis) scaled(v float64) float64 {
	if a.base == 0 {
		return v
	}
	return math.Log(max(v, 1e-6)) / math.Log(a.base)
}

func (a *axis) at(v float64) float64 {
	return math.Round(10*(a.from+(a.scaled(v)-a.low)/(a.high-a.low)*(a.to-a.from))) / 10
}

const chartTop, chartBottom, chartRight = 24, 40, 24

func (c *chart) drawX(x *axis, values []float64, left float64) {
	x.fit(values, left, float64(c.Width-chartRight))
	bottom := float64(c.Height - chartBottom)
	for _, tick := range x.ticks {
		c.Rules = append(c.Rules, stroke{Path: fmt.Sprintf("M%v %vV%v", x.at(tick), chartTop, bottom)})
		c.Labels = append(c.Labels, label{x.at(tick), bottom + 15, "middle", x.format(tick)})
	}
	c.Labels = append(c.Labels, label{(x.from + x.to) / 2, bottom + 32, "middle", x.title})
}

func (c *chart) drawY(y *axis, values []float64, x *axis) {
	y.fit(values, float64(c.Height-chartBottom), chartTop)
	for _, tick := range y.ticks {
		c.Rules = append(c.Rules, stroke{Path: fmt.Sprintf("M%v %vH%v", x.from, y.at(tick), x.to)})
		c.Labels = append(c.Labels, label{x.from - 6, y.at(tick) + 4, "end", y.format(tick)})
	}
	c.Labels = append(c.Labels, label{0, 12, "start", y.title})
}

type series struct {
	name string
	// points are x and y.
	points [][2]float64
}

func seriesClass(i int) string { return fmt.Sprint("series", i%8) }

// lineChart draws series that each have at least one point.
func lineChart(title string, x, y axis, all []series) *chart {
	const left, mostDots = 64, 64
	c := &chart{Title: title, Width: 620, Height: 340}
	var xs, ys []float64
	for _, s := range all {
		for _, p := range s.points {
			xs, ys = append(xs, p[0]), append(ys, p[1])
		}
	}
	c.drawX(&x, xs, left)
	c.drawY(&y, ys, &x)
	for i, s := range all {
		var corners []string
		for _, p := range s.points {
			corners = append(corners, fmt.Sprint(x.at(p[0]), y.at(p[1])))
			if len(s.points) <= mostDots {
				c.Dots = append(c.Dots, dot{x.at(p[0]), y.at(p[1]), seriesClass(i), fmt.Sprintf("%s, %s: %s", s.name, x.format(p[0]), y.format(p[1]))})
			}
		}
		c.Strokes = append(c.Strokes, stroke{"M" + strings.Join(corners, "L"), seriesClass(i), s.name})
		c.Legend = append(c.Legend, legendEntry{seriesClass(i), s.name})
	}
	return c
}

// strip is one labelled row of spans and marks along an axis.
type strip struct {
	name  string
	marks []mark
}

// mark is a span, or a dot if its ends are the same. Lift moves it up, in pixels.
type mark struct {
	from, to, lift float64
	class, title   string
}

// stripChart draws rows that each have at least one mark.
func stripChart(title, caption string, x axis, rows []strip) *chart {
	const rowHeight, letterWidth, mostLetters, mostRows = 22, 7.0, 72, 200
	if len(rows) > mostRows {
		rows, caption = rows[:mostRows], fmt.Sprintf("%s Only the first %d of %d rows are drawn.", caption, mostRows, len(rows))
	}
	c := &chart{Title: title, Caption: caption, Width: 1100, Height: chartTop + len(rows)*rowHeight + chartBottom}
	var values []float64
	letters := 0
	for _, row := range rows {
		letters = min(max(letters, len(row.name)), mostLetters)
		for _, m := range row.marks {
			values = append(values, m.from, m.to)
		}
	}
	left := math.Round(float64(letters)*letterWidth) + 16
	c.drawX(&x, values, left)
	for i, row := range rows {
		y, name := chartTop+(float64(i)+0.5)*rowHeight, []rune(row.name)
		c.Labels = append(c.Labels, label{left - 10, y + 4, "end", string(name[max(len(name)-mostLetters, 0):])})
		for _, m := range row.marks {
			if m.from == m.to {
				c.Dots = append(c.Dots, dot{x.at(m.from), y - m.lift, m.class, m.title})
			} else {
				c.Strokes = append(c.Strokes, stroke{fmt.Sprintf("M%v %vH%v", x.at(m.from), y-m.lift, x.at(m.to)), m.class, m.title})
			}
		}
	}
	return c
}
