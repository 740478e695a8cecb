package plantest

import (
	"testing"

	"gpuctl/plans/program"
)

// Fixtures returns correct plans that together use every op, channel type and kind of scratch.
func Fixtures() []Pair {
	const meet = "signal, wait;"
	allReduce := func(name string, scratch int, blocks ...string) Pair {
		return Pair{Name: name, Collective: "allreduce", Input: 2, Output: 2, Scratch: scratch, Blocks: blocks}
	}
	allGather := func(name string, scratch int, blocks ...string) Pair {
		return Pair{Name: name, Collective: "allgather", Input: 1, Output: 2, Scratch: scratch, Blocks: blocks}
	}
	with := func(p Pair, change func(*Pair)) Pair {
		change(&p)
		return p
	}
	packets := func(p *Pair) { p.Packets = true }
	direct := meet + "rres iR piR > oR poR;" + meet
	return []Pair{
		allGather("put", 0, "rlxsignal, rlxwait; put i0 > poR, copy i0 > oR;"+meet),
		allGather("get", 0, meet+"get pi0 > oP, copy i0 > oR;"+meet),
		allGather("port-put", 0, meet+"put port i0 > poR; signal port; flush port; copy i0 > oR; wait port"),
		allGather("pws", 0, meet+"pws port i0 > poR; copy i0 > oR; wait port; flush port"),
		allGather("pwsf", 0, meet+"pwsf port i0 > poR; copy i0 > oR; wait port"),
		allGather("gstore", 0, meet+"gstore i0 > woR;"+meet),
		with(allGather("ppkt", 1, "ppkt i0 > ps0; upkt s0 > oP, copy i0 > oR"), packets),
		with(allGather("port-ppkt", 2, "cpkt i0 > s0; ppkt port s0 > ps1; upkt s1 > oP, copy i0 > oR; flush port"), packets),
		with(allGather("rppkt", 2, "cpkt i0 > s0; rppkt s0 > ps1; upkt s1 > oP, copy i0 > oR"), packets),
		with(allGather("port-rppkt", 2, "cpkt i0 > s0; rppkt port s0 > ps1; upkt s1 > oP, copy i0 > oR; flush port"), packets),
		with(allGather("gstorepkt", 3, "cpkt i0 > s2; gstorepkt s2 > wsR; upkt s0x2 > o0x2"), packets),
		with(allGather("packet-as-signal", 3, "put i0 > ps2; ppkt i0 > ps0; upkt s0 > oP; copy s2 > oP, copy i0 > oR"), packets),

		allReduce("re", 2, meet+"put i0x2 > ps0x2;"+meet+"re i0x2 s0x2 > o0x2"),
		allReduce("res", 1, meet+"put iP > ps0;"+meet+"res iR s0 > oR poR;"+meet),
		allReduce("rre", 0, meet+"rre i0x2 pi0x2 > o0x2;"+meet),
		with(allReduce("rres", 0, direct), func(p *Pair) { p.InPlace = true }),
		with(allReduce("min", 0, direct), func(p *Pair) { p.Reduce = "min" }),
		with(allReduce("max", 0, direct), func(p *Pair) { p.Reduce = "max" }),
		allReduce("glres", 0, meet+"glres wiR > woR;"+meet),
		with(allReduce("repkt", 2, "ppkt i0x2 > ps0x2; repkt i0x2 s0x2 > o0x2"), packets),
		with(allReduce("respkt", 2, "ppkt iP > ps0; respkt iR s0 > oR ps1; upkt s1 > oP"), packets),
		with(allReduce("recpkt", 3, "ppkt iP > ps0; recpkt iR s0 > oR s1; rppkt s1 > ps2; upkt s2 > oP"), packets),
		with(allReduce("recspkt", 3, "ppkt iP > ps0; recspkt iR s0 > oR s1 ps2; upkt s1 > oR, upkt s2 > oP"), packets),
		with(allReduce("max-packets", 2, "ppkt i0x2 > ps0x2; repkt i0x2 s0x2 > o0x2"), func(p *Pair) { p.Packets, p.Reduce = true, "max" }),
		allReduce("group", 2,
			"put @0/3 i0x2 > ps0x2; barrier 0/3;"+meet+"barrier 0/3; re @0/3 i0x2 s0x2 > o0x2; barrier 0/3;"+meet,
			"put @1/3 i0x2 > ps0x2; barrier 0/3; barrier 0/3; re @2/3 i0x2 s0x2 > o0x2; barrier 0/3",
			"put @2/3 i0x2 > ps0x2; barrier 0/3; barrier 0/3; re @1/3 i0x2 s0x2 > o0x2; barrier 0/3"),
		allReduce("shared-channel", 2,
			"put i0 > ps0; signal #0, wait #0; barrier 0/2; re i0 s0 > o0; barrier 0/2; signal #1, wait #1",
			"put i1 > ps1; signal #0, wait #0; barrier 0/2; re i1 s1 > o1; barrier 0/2"),
		with(allReduce("pipeline", 1,
			meet+"[put iP > ps0; signal #1;]",
			"[wait; res iR s0 > oR poR; sem_release 0;]",
			"[sem_acquire 0];"+meet), func(p *Pair) { p.Semaphores = []int{0} }),
		{
			Name: "reused-scratch", Collective: "sendrecv", Input: 1, Output: 1, Scratch: 1, Reuse: true, Semaphores: []int{SlotUnits},
			Blocks: []string{"[sem_acquire 0; put i0 > ps0; signal;]", "[wait #0; copy s0 > o0; signal;]", "[wait #1; sem_release 0;]"},
		},
		{Name: "reducescatter", Collective: "reducescatter", Input: 2, Output: 1, InPlace: true, Blocks: []string{meet + "rre iR piR > o0;" + meet}},
		{Name: "alltoall", Collective: "alltoall", Input: 2, Output: 2, Blocks: []string{meet + "put iP > poR, copy iR > oR;" + meet}},
	}
}

// SlotUnits is how many pipeline units fill a slot of a reused scratch, after Shrink.
const SlotUnits = 2

// Shrink lowers a fixture, and makes its reused scratch wrap after a few turns.
func Shrink(t testing.TB, fixture Pair) *program.Program {
	t.Helper()
	p := Lower(t, fixture.Plan())
	if p.SlotBytes > 0 {
		p.SlotBytes = SlotUnits * UnitBytes
	}
	return p
}

// ShrinkPipelines scales a program's pipeline units down to UnitBytes, and its slots with them.
func ShrinkPipelines(p *program.Program) {
	var largest int64
	for site := range p.Sites {
		if loop := site.Step.Loop; loop != nil {
			largest = max(largest, loop.UnitBytes)
		}
	}
	factor := max(largest/max(UnitBytes, p.Alignment), 1)
	for site := range p.Sites {
		if loop := site.Step.Loop; loop != nil {
			loop.UnitBytes /= factor
		}
	}
	p.SlotBytes = (p.SlotBytes/factor + p.Alignment - 1) / p.Alignment * p.Alignment
}
