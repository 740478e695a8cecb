package host

// #include "engine.h"
import "C"

import "gpuctl/plans/program"

const (
	nobody  = -1
	several = -2
)

// counter is where a program's counter lives.
type counter struct {
	given, sent, taken *C.int64_t
	// giver and taker are the workers that write each word, or nobody, or several.
	giver, taker int
}

// placeCounters packs the words that pass between the same two workers into the
// same cache lines, so that the signals of many blocks cross in one transfer.
func placeCounters(a *arena, p *program.Program, workerOf map[*program.Block]int) []counter {
	counters := make([]counter, len(p.Counters))
	for i := range counters {
		counters[i].giver, counters[i].taker = nobody, nobody
	}
	for site := range p.Sites {
		switch worker := workerOf[site.Block]; site.Step.Kind {
		case program.Signal, program.Barrier:
			addWriter(&counters[site.Step.Counter].giver, worker)
		case program.Wait:
			addWriter(&counters[site.Step.Counter].taker, worker)
		}
	}
	lines := map[[2]int][]C.int64_t{}
	word := func(writer, reader int) *C.int64_t {
		key := [2]int{writer, reader}
		if len(lines[key]) == 0 || writer == several {
			lines[key] = table[C.int64_t](a, 8, true)
		}
		w := &lines[key][0]
		lines[key] = lines[key][1:]
		return w
	}
	for i := range counters {
		c := &counters[i]
		c.given, c.sent, c.taken = word(c.giver, c.taker), word(c.giver, c.giver), word(c.taker, c.taker)
		*c.given = C.int64_t(p.Counters[i].Initial)
		*c.sent = *c.given
	}
	return counters
}

func addWriter(writer *int, worker int) {
	if *writer == nobody {
		*writer = worker
	} else if *writer != worker {
		*writer = several
	}
}
