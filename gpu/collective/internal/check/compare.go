package check

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"

	"gpuctl/gpu/collective/internal/pattern"
	"gpuctl/gpu/tensor"
	"gpuctl/plans/program"
)

// WrongDataError counts wrong elements, and describes the first.
type WrongDataError struct {
	// Elements is the count over all Ranks.
	Elements int64
	Ranks    []int
	// The first wrong element of Ranks[0] is Offset bytes into its output, in chunk Chunk.
	Offset, Chunk int64
	// Got and Want describe that element.
	Got, Want string
}

func (e *WrongDataError) Error() string { return "wrong data: " + e.Summary() }

// Summary describes the first wrong element, and counts them all.
func (e *WrongDataError) Summary() string {
	return fmt.Sprintf("the output of rank %d at byte offset %d (chunk %d) holds %s, and should hold %s; %d elements are wrong in all",
		e.Ranks[0], e.Offset, e.Chunk, e.Got, e.Want, e.Elements)
}

// content is a run of expected bytes, with the places that must hold it.
type content struct {
	from               int
	inputOffset, bytes int64
}

type place struct {
	rank   int
	offset int64
}

// compare works out each expected piece once, however many ranks must hold it.
func (t *Trial) compare(ctx context.Context, inputs *pattern.Pattern) (WrongDataError, error) {
	var contents []content
	var lengths []int64
	places := map[content][]place{}
	taken := make([]bool, len(t.Bindings))
	for i := range t.job.RanksEach() {
		rank := t.job.FirstRank() + i
		for _, part := range t.job.Layout.Expected(rank) {
			if part.From == program.AnyPeer {
				var err error
				if part.From, err = t.sender(inputs, rank, taken); err != nil {
					return WrongDataError{}, err
				}
			}
			c := content{part.From, part.InputOffset, part.Bytes}
			if places[c] == nil {
				contents, lengths = append(contents, c), append(lengths, c.bytes)
			}
			places[c] = append(places[c], place{rank, part.Offset})
		}
	}
	wrong := tally{layout: t.job.Layout, dtype: t.job.DType}
	err := eachPiece(ctx, lengths, func(p piece, want, got []byte) error {
		c := contents[p.of]
		if c.from == program.AllRanks {
			inputs.Reduced(want, c.inputOffset+p.offset)
		} else {
			inputs.Input(want, c.from, c.inputOffset+p.offset)
		}
		for _, at := range places[c] {
			memory, start := t.place(at.rank, program.Output)
			if _, err := memory.ReadAt(got, start+at.offset+p.offset); err != nil {
				return err
			}
			if !bytes.Equal(got, want) {
				wrong.add(at.rank, at.offset+p.offset, got, want)
			}
		}
		return nil
	})
	return wrong.WrongDataError, err
}

// mergeWrong adds up the processes' findings, which are in the order of their ranks.
func mergeWrong(each []WrongDataError) (all WrongDataError) {
	for _, wrong := range each {
		if all.Elements == 0 {
			all = wrong
		} else {
			all.Elements, all.Ranks = all.Elements+wrong.Elements, append(all.Ranks, wrong.Ranks...)
		}
	}
	return all
}

// sender finds the peer whose input a rank's output starts with, since a sendrecv
// plan does not name it. If there is none, any answer shows the data as wrong.
func (t *Trial) sender(inputs *pattern.Pattern, rank int, taken []bool) (int, error) {
	var got, want [16]byte
	memory, start := t.place(rank, program.Output)
	if _, err := memory.ReadAt(got[:], start); err != nil {
		return 0, err
	}
	ranks, fallback := len(taken), -1
	for back := 1; back < max(ranks, 2); back++ {
		peer := (rank + ranks - back) % ranks
		if inputs.Input(want[:], peer, 0); got == want && !taken[peer] {
			taken[peer] = true
			return peer, nil
		} else if got != want && fallback < 0 {
			fallback = peer
		}
	}
	if fallback < 0 {
		return rank, nil
	}
	return fallback, nil
}

type tally struct {
	layout program.Layout
	dtype  tensor.DType
	mu     sync.Mutex
	WrongDataError
}

func (t *tally) add(rank int, offset int64, got, want []byte) {
	size, first, count := t.dtype.Size(), 0, int64(0)
	for i := len(got) - size; i >= 0; i -= size {
		if !bytes.Equal(got[i:i+size], want[i:i+size]) {
			first, count = i, count+1
		}
	}
	offset += int64(first)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.Elements == 0 || rank < t.Ranks[0] || rank == t.Ranks[0] && offset < t.Offset {
		t.Offset, t.Chunk = offset, offset/t.layout.ChunkBytes
		t.Got, t.Want = t.describe(got[first:first+size]), t.describe(want[first:first+size])
	}
	t.Elements += count
	if i, known := slices.BinarySearch(t.Ranks, rank); !known {
		t.Ranks = slices.Insert(t.Ranks, i, rank)
	}
}

func (t *tally) describe(element []byte) string {
	if bytes.Count(element, []byte{0xff}) == len(element) {
		return "the poison that it started with"
	}
	var bits uint32
	for i, b := range element {
		bits |= uint32(b) << (8 * i)
	}
	return fmt.Sprintf("%.10g", t.dtype.Value(bits))
}
