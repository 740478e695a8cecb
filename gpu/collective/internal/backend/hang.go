package backend

import (
	"fmt"
	"strings"
	"time"

	"gpuctl/plans/program"
)

// HangError says that a call did not end in time.
type HangError struct {
	Timeout time.Duration
	Stuck   []Stuck
}

// Stuck is a block that had not ended.
type Stuck struct {
	Rank int
	// Op reads like "rank 0 block 1 op 2 (wait)", and Path is its place in the plan's JSON.
	Op, Path string
	// Awaits reads like "a signal from rank 1 on memory channel 0". It is empty if the block was busy.
	Awaits string
}

func (s Stuck) String() string {
	if s.Awaits == "" {
		return s.Op + " was still working"
	}
	return s.Op + " awaits " + s.Awaits
}

func (e *HangError) Error() string {
	var text strings.Builder
	fmt.Fprintf(&text, "a call did not end within %v", e.Timeout)
	for _, s := range e.Stuck {
		text.WriteString("\n  " + s.String())
	}
	return text.String()
}

// StuckAt describes a block that stopped at a step. For a move, source is the one
// that it was polling, or negative if none.
func StuckAt(p *program.Program, site program.Site, source int) Stuck {
	stuck := Stuck{Rank: site.Block.Rank, Op: site.String(), Path: site.Path()}
	switch step := site.Step; {
	case step.Kind == program.Wait || step.Kind == program.Barrier:
		stuck.Awaits = awaitedCounter(p.Counters[step.Counter])
	case step.Kind == program.Flush:
		stuck.Awaits = "another process to take its transfers"
	case step.Kind == program.Move && source >= 0 && source < len(step.Move.Src):
		stuck.Awaits = awaitedPacket(p, step.Move, step.Move.Src[source])
	}
	return stuck
}

func awaitedCounter(c program.Counter) string {
	switch c.Kind {
	case program.BlockBarrier:
		return fmt.Sprintf("the rest of %d blocks at barrier %d", c.Parties, c.ID)
	case program.Semaphore:
		return fmt.Sprintf("a release of semaphore %d", c.ID)
	}
	return fmt.Sprintf("a signal from rank %d on %s %d", c.Peer, c.Kind, c.ID)
}

func awaitedPacket(p *program.Program, poll *program.Transfer, src program.Operand) string {
	var senders []string
	last := -1
	for site := range p.Sites {
		if site.Step.Kind == program.Move && site.Block.Rank != last && sendsTo(site.Step.Move, src, poll.Chunks) {
			last = site.Block.Rank
			senders = append(senders, fmt.Sprintf("rank %d", last))
		}
	}
	if len(senders) == 0 {
		return fmt.Sprintf("packets in scratch chunk %d, which no rank sends", src.Index)
	}
	return fmt.Sprintf("packets from %s in scratch chunk %d", strings.Join(senders, " or "), src.Index)
}

func sendsTo(t *program.Transfer, src program.Operand, chunks int) bool {
	for _, dst := range t.Dst {
		overlaps := int(dst.Index) < int(src.Index)+chunks && int(src.Index) < int(dst.Index)+t.Chunks
		if dst.Form != program.Plain && dst.Rank == src.Rank && overlaps {
			return true
		}
	}
	return false
}
