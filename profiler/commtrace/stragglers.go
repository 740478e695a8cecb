package commtrace

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"gpuctl/profiler/internal/stacks"
	"gpuctl/profiler/report"
)

// lateness is how long a rank kept others waiting, by its own fault. Times are nanoseconds.
type lateness struct {
	onHost, onGPU delays
	// from and to are the wall times of its first and last collective.
	from, to int64
	// heldUntil is the wall time until which it was in NCCL, or waited for others.
	heldUntil int64
	// waited sums what its kernels waited for others.
	waited int64
}

type delays struct {
	judged         int
	total, longest int64
	// worst is the call that had the longest.
	worst         sighting
	worstStream   *stream
	worstPosition int
}

func (d *delays) add(delay int64, s *stream, position int, c *call, table *stacks.Table) {
	d.judged++
	if d.total += max(delay, 0); delay > d.longest {
		d.longest, d.worst, d.worstStream, d.worstPosition = delay, sighting{*c, table.Stack(c.stackID)}, s, position
	}
}

func (a *actor) follow(c *call) {
	if !c.kernel && c.Returned != 0 {
		a.heldUntil = max(a.heldUntil, a.process.file.Wall(c.Returned))
	}
}

// weigh compares a call with the other ranks'. Messages only excuse a rank, since a pipeline's stages wait for each other by design.
func (s *stream) weigh(seat *seat, position int, c *call, table *stacks.Table) {
	if position >= min(s.common, s.differs, len(s.slots)) || s.slots[position].first == untimed || c.arrival() == untimed {
		return
	}
	a, slot := c.actor, s.slots[position]
	late, early := c.arrival()-slot.first, slot.last-c.arrival()
	judged := s.kind == collectives && len(s.seats) > 1 && !c.muted
	if judged {
		a.from, a.to = cmp.Or(a.from, c.entry()), c.entry()
	}
	if c.kernel {
		m := c.member
		// The operations of a group run together, and their wait must count once.
		if c.First >= m.gpuBusyUntil {
			if judged && c.lockstep() {
				a.onGPU.add(late-(a.waited-m.waitedBefore), s, position, c, table)
			}
			a.waited += early
		}
		m.gpuBusyUntil, m.waitedBefore = max(m.gpuBusyUntil, c.Last), a.waited
		return
	}
	if s.comm.manyHosts {
		// The least difference so far may be that of the clocks.
		if position == 0 {
			seat.leastLate, seat.leastEarly = late, early
		}
		seat.leastLate, seat.leastEarly = min(seat.leastLate, late), min(seat.leastEarly, early)
		late, early = late-seat.leastLate, early-seat.leastEarly
	}
	if judged {
		a.onHost.add(min(late, c.entry()-a.heldUntil), s, position, c, table)
	}
	a.heldUntil = max(a.heldUntil, c.entry()+early)
}

// evidence is one clock's view of all ranks.
type evidence struct {
	name string
	of   func(*actor) *delays
	// These are of the median rank.
	usualTotal, usualLongest int64
}

func newEvidence(name string, actors []*actor, of func(*actor) *delays) evidence {
	var totals, longests []int64
	for _, a := range actors {
		if d := of(a); d.judged > 0 {
			totals, longests = append(totals, d.total), append(longests, d.longest)
		}
	}
	lowerMedian := func(values []int64) int64 {
		if slices.Sort(values); len(values) == 0 {
			return 0
		}
		return values[(len(values)-1)/2]
	}
	return evidence{name, of, lowerMedian(totals), lowerMedian(longests)}
}

// stragglers are the ranks that stalled once, or are late by habit. The worst comes first.
func (j *job) stragglers() (findings []report.Finding) {
	const standsOut, leastTotal, leastShare = 4, int64(100 * time.Millisecond), 10
	var actors []*actor
	for _, p := range j.processes {
		actors = append(actors, p.actors...)
	}
	slices.SortStableFunc(actors, func(a, b *actor) int {
		return cmp.Compare(max(b.onGPU.total, b.onHost.total), max(a.onGPU.total, a.onHost.total))
	})
	onGPU := newEvidence("the GPUs' times", actors, func(a *actor) *delays { return &a.onGPU })
	onHost := newEvidence("the times of the calls", actors, func(a *actor) *delays { return &a.onHost })
	for _, a := range actors {
		for _, e := range []evidence{onGPU, onHost} {
			d := e.of(a)
			stalled := d.longest >= max(j.patience, standsOut*e.usualLongest)
			// A host that is behind does no harm while its GPU has work, so the GPU's word counts where there is one.
			habitual := (d == &a.onGPU || a.onGPU.judged == 0) && d.total >= max(leastTotal, standsOut*e.usualTotal, (a.to-a.from)/leastShare)
			if (stalled || habitual) && d.longest > 0 {
				findings = append(findings, a.describeStraggler(e))
				break
			}
		}
	}
	return findings
}

func (a *actor) describeStraggler(e evidence) report.Finding {
	d, who := e.of(a), []*actor{a}
	// A kernel has no stack where the wrappers saw its call.
	worst := d
	if d.worst.stack == nil && a.onHost.longest > 0 {
		worst = &a.onHost
	}
	return report.Finding{
		Kind: "straggler", Severity: "warning", Ranks: ranksOf(who),
		Message: fmt.Sprintf("%s kept others waiting for %s over %d collectives, by %s; the longest was %s, at %s", culpritList(who),
			readableTime(d.total), d.judged, e.name, readableTime(d.longest), d.worstStream.at(d.worstPosition)),
		Sites: []report.Site{worst.worst.site(actorList(who) + " late for")},
	}
}
