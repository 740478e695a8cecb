package verify_test

import (
	"fmt"
	"strings"
	"testing"

	"gpuctl/plans"
	"gpuctl/plans/plantest"
	"gpuctl/plans/verify"
)

func TestFixturesAreProved(t *testing.T) {
	for _, fixture := range plantest.Fixtures() {
		if result := verify.Program(plantest.Shrink(t, fixture)); result.Verdict != verify.OK {
			t.Errorf("%s: %+v", fixture.Name, result)
		}
	}
}

func gather(blocks ...string) plantest.Pair {
	return plantest.Pair{Name: "gather", Collective: "allgather", Input: 1, Output: 2, Scratch: 3, Semaphores: []int{0}, Blocks: blocks}
}

func sum(blocks ...string) plantest.Pair {
	return plantest.Pair{Name: "sum", Collective: "allreduce", Input: 2, Output: 2, Scratch: 2, Blocks: blocks}
}

func withPackets(p plantest.Pair, singleScratch bool) plantest.Pair {
	p.Packets, p.SingleScratch = true, singleScratch
	return p
}

const meet = "signal, wait;"

func TestFaultsAreExplained(t *testing.T) {
	for name, c := range map[string]struct {
		pair    plantest.Pair
		verdict verify.Verdict
		says    []string
	}{
		"no opening handshake": {gather("put i0 > poR, copy i0 > oR;" + meet), verify.Race, []string{"the caller", "block 0 op 0 (put)", "threadblocks[0].ops[0]"}},
		"no closing handshake": {gather(meet + "put i0 > poR, copy i0 > oR"), verify.Race, []string{"the caller", "(put)"}},
		"a source changed before the flush": {
			gather(meet + "copy i0 > s0; pws port s0 > poR; copy i0 > s0, copy i0 > oR; wait port; flush port"), verify.Race, []string{"scratch[0]", "(pws)", "(copy)"},
		},
		"slices that overlap":  {sum(meet+"rre @0/2 i0x2 pi0x2 > o0x2;"+meet, meet+"rre @1/3 i0x2 pi0x2 > o0x2;"+meet), verify.Race, []string{"block 0", "block 1", "output["}},
		"both wait first":      {gather("wait; signal"), verify.Deadlock, []string{"rank 0 block 0 op 0 (wait)", "rank 1 block 0 op 0 (wait)"}},
		"a wait too many":      {gather(meet + "wait"), verify.Deadlock, []string{"op 3 (wait)"}},
		"a block comes twice":  {gather("barrier 0/2; barrier 0/2", "barrier 0/2"), verify.Deadlock, []string{"(barrier)"}},
		"a packet never sent":  {withPackets(gather("upkt s0 > oP"), false), verify.Deadlock, []string{"packets", "(upkt)"}},
		"a share left out":     {sum("copy i0x2 > o0x2"), verify.WrongResult, []string{"lacks the share of rank", "(copy)"}},
		"a share added twice":  {sum(meet + "rre i0x2 pi0x2 pi0x2 > o0x2;" + meet), verify.WrongResult, []string{"more than once", "(rre)"}},
		"the wrong part":       {gather(meet + "put i0 > poP, copy i0 > oP;" + meet), verify.WrongResult, []string{"holds rank 1's input[0]"}},
		"a chunk out of range": {gather("copy i0 > o2"), verify.Invalid, []string{"gpus[0].threadblocks[0].ops[0]"}},
		"no defined result":    {plantest.Pair{Name: "t", Collective: "test", Input: 1, Output: 1, Blocks: []string{meet}}, verify.NoPostcondition, nil},
		// Either block may take the first signal, and then the second's data is not there yet.
		"a shared counter": {
			sum("put i0 > ps0; signal #0; put i1 > ps1; signal #0", "wait #0; re i0 s0 > o0", "wait #0; re i1 s1 > o1"), verify.Race, []string{"scratch[1]"},
		},
	} {
		result := verify.Plan(c.pair.Plan())
		if result.Verdict != c.verdict {
			t.Errorf("%s: got %+v", name, result)
		}
		for _, want := range c.says {
			if text := fmt.Sprint(result.Findings); !strings.Contains(text, want) {
				t.Errorf("%s: %s lacks %q", name, text, want)
			}
		}
	}
}

func TestOneCauseOnEveryRankIsReportedOnce(t *testing.T) {
	findings := verify.Plan(sum("copy i0x2 > o0x2").Plan()).Findings
	if len(findings) == 0 || fmt.Sprint(findings[0].Ranks) != "[0 1]" || len(findings) > 1 && findings[1].Severity == verify.Error {
		t.Errorf("got %+v", findings)
	}
}

func TestWarnings(t *testing.T) {
	const exchange = "put i0 > poR, copy i0 > oR;"
	for kind, pair := range map[string]plantest.Pair{
		verify.MissingNop:     gather(meet + "put i0 > poR, copy i0 > oR, signal, wait"),
		verify.RelaxedPublish: gather(meet + exchange + "rlxsignal, rlxwait"),
		verify.UnsafeRerun:    withPackets(gather("ppkt i0 > ps0; upkt s0 > oP, copy i0 > oR"), true),
		verify.SurplusSignals: gather(meet + exchange + meet + "signal #1"),
		verify.UpstreamLimit:  gather(strings.Repeat(meet, 30) + exchange + meet),
		verify.UpstreamDefect: gather(meet + "get pi0 > oP, copy i0 > oR;" + meet),
	} {
		if result := verify.Plan(pair.Plan()); result.Verdict != verify.OK || !hasKind(result, kind) {
			t.Errorf("want ok with %s, got %+v", kind, result)
		}
		if result := verify.Plan(gather(meet + exchange + meet).Plan()); hasKind(result, kind) {
			t.Errorf("a sound plan has %s", kind)
		}
	}
}

func TestWrappingScratchWithoutBackPressureNamesTheSize(t *testing.T) {
	pair := plantest.Pair{Name: "eager", Collective: "sendrecv", Input: 1, Output: 1, Scratch: 1, Reuse: true}
	pair.Blocks = []string{meet + "[put i0 > ps0; signal #1;]", "[wait; copy s0 > o0;]"}
	result := verify.Program(plantest.Shrink(t, pair))
	if !hasKind(result, verify.ScratchWrap) || !strings.Contains(fmt.Sprint(result.Findings), "from size 144 up") {
		t.Errorf("got %+v", result)
	}
}

func TestEnormousPlansGetAVerdict(t *testing.T) {
	const huge = 1<<31 - 1
	for name, change := range map[string]func(*plans.Plan, *plans.Op){
		"chunks": func(p *plans.Plan, _ *plans.Op) { p.Ranks[0].ScratchChunks = huge },
		"turns":  func(_ *plans.Plan, loop *plans.Op) { loop.Pipeline.Chunks = huge },
		"unit":   func(_ *plans.Plan, loop *plans.Op) { loop.Pipeline.UnitBytes = 1 << 30 },
		"groups": func(_ *plans.Plan, loop *plans.Op) { loop.Ops[0].Group = &plans.BlockGroup{ID: 5, Size: huge} },
	} {
		plan := gather(meet + "[put i0 > poR; copy i0 > oR;];" + meet).Plan()
		change(plan, &plan.Ranks[0].Blocks[0].Ops[3])
		if verdict := verify.Plan(plan).Verdict; verdict == "" || name == "groups" && verdict == verify.OK {
			t.Errorf("%s: %q", name, verdict)
		}
	}
}
