package program_test

import (
	"errors"
	"testing"

	"gpuctl/plans/plantest"
	"gpuctl/plans/program"
)

func TestSizesRoundDownWithinThePlansRange(t *testing.T) {
	plan := plantest.Pair{Name: "t", Collective: "allgather", Input: 1, Output: 2, Blocks: []string{"copy i0 > oR"}}.Plan()
	plan.MinSize, plan.MaxSize = 100, 1<<40+1
	p := plantest.Lower(t, plan)
	for size, want := range map[int64]int64{159: 128, 1<<33 + 31: 1 << 33} {
		if l, err := p.Layout(size); err != nil || l.Size() != want || l.Offset(program.Operand{Index: 1}, 0) != want/2 {
			t.Errorf("%d: got %+v, %v", size, l, err)
		}
	}
	for size, nearest := range map[int64]int64{127: 128, 1 << 41: 1 << 40} {
		_, err := p.Layout(size)
		if refused, ok := errors.AsType[*program.SizeError](err); !ok || refused.Nearest != nearest {
			t.Errorf("%d: got %v", size, err)
		}
	}
}

func TestSlicesAndTurnsCoverAnOperandOnce(t *testing.T) {
	loop := &program.Repeat{UnitBytes: 48, Chunks: 3}
	for chunkBytes := int64(16); chunkBytes < 400; chunkBytes += 16 {
		for slices := 1; slices < 9; slices++ {
			l, end := program.Layout{Program: &program.Program{Alignment: 16}, ChunkBytes: chunkBytes}, int64(0)
			for slice := range slices {
				for turn := range l.Turns(loop) {
					span := l.TurnSpan(&program.Transfer{Chunks: 3, Slice: slice, Slices: slices}, loop, turn)
					if span.Start != end || span.Bytes < 0 {
						t.Fatalf("chunks of %d, slice %d of %d, turn %d: %+v follows %d", chunkBytes, slice, slices, turn, span, end)
					}
					end += span.Bytes
				}
			}
			if end != 3*chunkBytes {
				t.Fatalf("chunks of %d in %d slices end at %d", chunkBytes, slices, end)
			}
		}
	}
}
