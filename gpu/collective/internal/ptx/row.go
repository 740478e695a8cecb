package ptx

import (
	"slices"
	"strings"

	"gpuctl/gpu/collective/internal/backend"
	"gpuctl/plans/program"
)

// A row is 64-bit words. It starts with the count of finished launches and the
// address of the block's report. Then come steps, which start with their handler's
// number in the low half of a word:
//
//	move:    handler, bytes, unit, then an even and an odd address for each operand
//	counter: handler with the number of entries in its high half, then the entries
//	repeat:  handler, bytes to go back, turns, unit, ring
//	end:     handler
//
// An entry is an address and three words. The kind of step says what they mean.
const (
	headerBytes   = 16
	moveHeadBytes = 24
	entryBytes    = 32
	repeatBytes   = 40
)

type kind uint8

const (
	end kind = iota
	repeat
	move
	// storeSignal and plainWait work out the counter's total as launches × a + b + turn × c.
	storeSignal
	plainWait
	// addSignal and ticketWait serve counters that several blocks signal, or wait on.
	addSignal
	ticketWait
	// barrier has its parties in a.
	barrier
)

// shape is all that a step's handler depends on.
type shape struct {
	kind kind
	// src and dst have a letter for each operand: d data, w data in a ring, p packets, r raw packets.
	src, dst string
	// fan is the number of moves that are done side by side.
	fan           int
	reduce        program.Reduce
	clamp, looped bool
}

// mostLoads is how many 16-byte loads a thread has registers for.
const mostLoads = 8

type row struct {
	*Kernel
	copyIndex int
	// at is nil if only the row's form is wanted.
	at    *Addresses
	words []uint64
	// origins maps a step's first word to the program's step for each of its moves or entries.
	origins map[int][]*program.Step
	// before counts the signals or waits that the block has made on a counter.
	before map[counterSide]int64
}

func (k *Kernel) row(copyIndex, block int, at *Addresses) *row {
	r := &row{Kernel: k, copyIndex: copyIndex, at: at, words: make([]uint64, headerBytes/8)}
	r.origins, r.before = map[int][]*program.Step{}, map[counterSide]int64{}
	r.add(k.layout.Program.Blocks[block].Steps, nil)
	r.begin(shape{kind: end})
	return r
}

func (k *Kernel) handler(s shape) uint64 {
	i := slices.Index(k.handlers, s)
	if i < 0 {
		i, k.handlers = len(k.handlers), append(k.handlers, s)
	}
	return uint64(i)
}

func (r *row) begin(s shape, words ...uint64) (first int) {
	first = len(r.words)
	r.words = append(append(r.words, r.handler(s)), words...)
	return first
}

// add appends steps. The block meets after each and performs port transfers
// itself, so syncs and flushes need none.
func (r *row) add(steps []program.Step, loop *program.Repeat) {
	for len(steps) > 0 {
		op := steps[:runOf(steps, func(a, b *program.Step) bool { return a.Op == b.Op && a.Kind == b.Kind })]
		switch steps = steps[len(op):]; op[0].Kind {
		case program.Move:
			r.addMoves(op, loop)
		case program.Signal, program.Wait, program.Barrier:
			r.addCounterSteps(op, loop)
		case program.Loop:
			r.addLoop(op[0].Loop)
		}
	}
}

// runOf returns how many items at the start of a list go with the first.
func runOf[T any](items []T, goTogether func(a, b *T) bool) int {
	n := 1
	for n < len(items) && goTogether(&items[0], &items[n]) {
		n++
	}
	return n
}

func (r *row) addLoop(loop *program.Repeat) {
	l, first := r.Copies[r.copyIndex].layout, len(r.words)
	r.add(loop.Body, loop)
	if back := len(r.words) - first; back > 0 {
		r.begin(shape{kind: repeat}, uint64(8*back), uint64(l.Turns(loop)), uint64(loop.UnitBytes), uint64(l.RingBytes()))
	}
	for side, n := range perTurn(loop) {
		r.before[side] += n * (l.Turns(loop) - 1)
	}
}

// piece is a move, or the part of it that lies in one chunk.
type piece struct {
	step  *program.Step
	span  program.Span
	shape shape
}

// addMoves does an op's moves side by side where it can, so that their loads overlap.
func (r *row) addMoves(steps []program.Step, loop *program.Repeat) {
	var pieces []piece
	for i := range steps {
		for _, span := range r.spans(r.Copies[r.copyIndex], steps[i].Move) {
			pieces = append(pieces, piece{&steps[i], span, r.moveShape(steps[i].Move, loop)})
		}
	}
	widest := mostLoads
	if feedsItself(steps) {
		widest = 1
	}
	for len(pieces) > 0 {
		s, bytes := pieces[0].shape, pieces[0].span.Bytes
		s.fan = runOf(pieces, func(a, b *piece) bool { return a.shape == b.shape && a.span.Bytes == b.span.Bytes })
		s.fan = min(s.fan, max(widest/len(s.src), 1))
		if s.src == "r" {
			bytes *= 2
		}
		var unit int64
		if s.looped {
			unit = loop.UnitBytes
		}
		first := r.begin(s, uint64(bytes), uint64(unit))
		for _, p := range pieces[:s.fan] {
			r.origins[first] = append(r.origins[first], p.step)
			r.addOperands(p)
		}
		r.MostThreads = max(r.MostThreads, bytes/int64(s.width(r.target.Packet)))
		pieces = pieces[s.fan:]
	}
}

// feedsItself reports whether one of several moves may read what another writes.
func feedsItself(steps []program.Step) bool {
	if len(steps) == 1 {
		return false
	}
	written := map[program.Operand]bool{}
	for _, step := range steps {
		for _, o := range step.Move.Dst {
			written[program.Operand{Rank: o.Rank, Buffer: o.Buffer}] = true
		}
	}
	return slices.ContainsFunc(steps, func(step program.Step) bool {
		return slices.ContainsFunc(step.Move.Src, func(o program.Operand) bool { return written[program.Operand{Rank: o.Rank, Buffer: o.Buffer}] })
	})
}

func (r *row) addOperands(p piece) {
	for o := range p.step.Move.Operands {
		var even, odd uint64
		if r.at != nil {
			even, odd = r.Address(r.copyIndex, o, p.span.Start, r.at)
		}
		r.words = append(r.words, even, odd)
	}
}

func (r *row) moveShape(t *program.Transfer, loop *program.Repeat) shape {
	letters := func(operands []program.Operand) string {
		text := make([]byte, len(operands))
		for i, o := range operands {
			if text[i] = "dpr"[o.Form]; o.Buffer == program.Scratch && r.Copies[r.copyIndex].layout.RingBytes() > 0 {
				text[i] = 'w'
			}
		}
		return string(text)
	}
	return shape{
		kind: move, src: letters(t.Src), dst: letters(t.Dst), reduce: t.Reduce,
		clamp: t.Reduce == program.Sum && !t.Switch, looped: loop != nil && !t.HasPackets(),
	}
}

// width is the payload that a thread handles at a time, in bytes.
func (s shape) width(packet backend.Packet) int {
	switch {
	case !strings.Contains(s.src+s.dst, "p"):
		return 16
	case packet == backend.LL8:
		return 4
	}
	return 8
}
