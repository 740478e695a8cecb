package compare

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"gpuctl/profiler/report"
)

// runsOf makes a run for each time, in which each plan takes that time.
func runsOf(plans string, ranBytes int64, times ...float64) (runs []Run) {
	for _, micros := range times {
		var run Run
		for _, plan := range strings.Fields(plans) {
			run.rows = append(run.rows, row{report.Measurement{Work: "sum", SizeBytes: 1000, RanBytes: ranBytes, Variant: plan, Backend: "host"}, micros})
		}
		runs = append(runs, run)
	}
	return runs
}

func TestVerdicts(t *testing.T) {
	steady := runsOf("a", 992, 100, 100.1, 100.2, 100.3)
	for want, now := range map[string][]Run{
		"sum, 1000: same ":                                        steady,
		"sum, 1000: better ":                                      runsOf("a", 992, 80, 81, 82, 83),
		"sum, 1000: worse a became b":                             runsOf("b", 992, 120, 121, 122, 123),
		"sum, 1000: worse times are scaled to 992 bytes":          runsOf("a", 496, 90, 91, 92, 93),
		"sum, 1000: inconclusive needs 4 runs a side":             runsOf("a", 992, 100),
		"sum, 1000: inconclusive the runs vary too much":          runsOf("a", 992, 70, 99, 104, 150),
		"sum, 1000: missing ":                                     runsOf("a", 992, 0),
		"sum, 1000, a: same ":                                     runsOf("a b", 992, 100, 100.1, 100.2, 100.3),
		"sum, 1000: inconclusive a became c; needs 4 runs a side": runsOf("c c c c c c", 992, 200),
	} {
		rows, _, err := Compare(steady, now, Options{MaxSlowdown: 0.05})
		if err != nil || len(rows) != 1 || fmt.Sprint(rows[0].Name, ": ", rows[0].Verdict, " ", rows[0].Note) != want {
			t.Errorf("got %+v, %v; want %s", rows, err, want)
		}
	}
}

func TestUnlikeBackEndsAreRefusedAndOtherChangesListed(t *testing.T) {
	old, now := runsOf("a", 1, 1), runsOf("a", 1, 1)
	old[0].facts, now[0].facts = map[string]string{"the host": "a"}, map[string]string{"the host": "b"}
	if _, findings, _ := Compare(old, now, Options{}); len(findings) != 1 || findings[0].Message != "the host was a, and is b" {
		t.Errorf("got %v", findings)
	}
	now[0].rows[0].Backend = "cuda"
	if _, _, err := Compare(old, now, Options{}); err == nil {
		t.Error("host and cuda were compared")
	}
}

func TestMemoryIsComparedExactly(t *testing.T) {
	holding := func(site string) []Run {
		return []Run{{rows: []row{{Measurement: report.Measurement{Work: site, Bytes: new(int64(64))}}}}}
	}
	rows, _, err := Compare(holding("gone"), holding("new"), Options{})
	if err != nil || len(rows) != 2 || rows[0].Verdict != Better || rows[1].Verdict != Worse {
		t.Errorf("got %+v, %v", rows, err)
	}
}

const logHead = `# nThread 1 nGpus 2 minBytes 8 maxBytes 16
#  Rank  0 Group  0 Pid     10 on      alpha device  0 [0x18] Some GPU
#  Rank  1 Group  0 Pid     10 on      alpha device  1 [0x19] Some GPU
`

const logTail = "# Out of bounds values : 0 OK\n"

func describe(runs []Run) (text string) {
	for _, run := range runs {
		for _, r := range run.rows {
			text += fmt.Sprintf("%s=%v%s; ", r.Name(), r.micros, map[bool]string{true: " wrong"}[r.Wrong])
		}
		text += fmt.Sprintf("[%v %s]", run.wrong, run.failure)
	}
	return text
}

func TestNCCLTestsLogsAsTheyAreSaved(t *testing.T) {
	const plainRow = "  1024  256  float  sum  -1  12.5  0.08  0.08  0  11000  0.09  0.09  0\n"
	const rows = "allreduce sum, 2 ranks, float32, out of place, 1K=12.5; allreduce sum, 2 ranks, float32, in place, 1K=11000; "
	prefixed := func(prefix, log string) string { return prefix + strings.ReplaceAll(log, "\n", "\n"+prefix) }
	torn := "  1024  256  float  sum  -1alpha:10:11 [0] NCCL INFO Channel 00 : 0 1 2 3\nalpha:10:12 [1] NCCL INFO 4 5 6 7\n  12.5  0.08  0.08  0alpha:10:11 [0] NCCL INFO x\n 11000  0.09  0.09  0\n"
	for name, c := range map[string]struct{ log, want string }{
		"plain":          {logHead + plainRow + logTail, rows + "[false ]"},
		"CRLF":           {strings.ReplaceAll(logHead+plainRow+logTail, "\n", "\r\n"), rows + "[false ]"},
		"mpirun":         {prefixed("[1,0]<stdout>:", logHead+torn+logTail), rows + "[false ]"},
		"srun":           {prefixed(" 0: ", logHead+torn+logTail), rows + "[false ]"},
		"CI time stamps": {prefixed("2026-01-02T03:04:05.678Z ", logHead+plainRow+logTail), rows + "[false ]"},
		"two runs":       {strings.Repeat(logHead+plainRow+logTail, 2), rows + "[false ]" + rows + "[false ]"},
		"no root, and errors": {
			logHead + "# size count type redop time algbw busbw error time algbw busbw error\n 1024 256 float sum 12.5 0.08 0.08 2e-07 11000 0.09 0.09 2e-07\n" + logTail,
			rows + "[false ]",
		},
		"each iteration": {
			logHead + "# time algbw busbw #wrong i_min i_max\n 1024 256 float sum -1 12.5 1 1 0 9 9 9 9 11000 1 1 0 9 9 9 9  2026-01-02 03:04:05\n" + logTail,
			rows + "[false ]",
		},
		"cut in a row": {logHead + plainRow + " 2048 512 float sum -1 13.0 0.1 0.1 0", rows + "[false the row on line 5 is not whole]"},
		"cut":          {logHead + plainRow, rows + "[false the log ends before the run does]"},
		"wrong": {
			"# Collective test starting: all_gather_perf\n" + logHead + " 64 16 half none -1 5 1 1 3 6 1 1 N/A\n# Out of bounds values : 1 FAILED\n",
			"allgather, 2 ranks, float16, out of place, 64=5 wrong; allgather, 2 ranks, float16, in place, 64=6; [true ]",
		},
		"JSON": {
			`{"version": 3, "args": ["./build/all_reduce_perf"], "nccl_version": 22705, "config": {"devices": [{"rank": 0}, {"rank": 1}]}, "errors": [""],
			"results": [{"size": 1024, "count": 256, "type": "float", "redop": "sum", "root": "    -1",
			"out_of_place": {"time": 12.5, "nwrong": 0.0}, "in_place": {"cpu_time": 11000, "nwrong": null}}], "out_of_bounds": {"count": 0, "okay": true}}`,
			rows + "[false ]",
		},
	} {
		if runs, err := parse([]byte(c.log)); err != nil || describe(runs) != c.want {
			t.Errorf("%s: got %s, %v", name, describe(runs), err)
		}
	}
}

func TestCopiesAndStrayFilesAreNamedAndLeftOut(t *testing.T) {
	dir, log := t.TempDir(), logHead+" 8 2 float sum -1 1 1 1 0 1 1 1 0\n"+logTail
	for name, text := range map[string]string{"1.log": log, "copy.log": "\xef\xbb\xbf" + log, "2.log": strings.ReplaceAll(log, "Pid     10", "Pid 20"), "notes.txt": "hello"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	if runs, findings, err := Load(dir, nil); len(runs) != 2 || len(findings) != 2 || err != nil {
		t.Errorf("got %d runs, %v, %v", len(runs), findings, err)
	}
}

func TestRequirements(t *testing.T) {
	rows := []report.Measurement{{SizeBytes: 8 << 30, TimeUs: &report.Times{P99: 2000}, Figures: map[string]float64{"busbw": 460}}}
	for text, holds := range map[string]bool{
		"busbw>=460@8G": true, "busbw > 460": false, "busbw>459.9GB/s": true, "p99<=2ms": true, "p99<2000us": false, "P99<0.003s": true, "p99<=2ms@4G": false,
	} {
		r, err := ParseRequirement(text, []string{"busbw"})
		if err != nil || (r.Check(rows) == nil) != holds {
			t.Errorf("%s: %v, %v", text, r.Check(rows), err)
		}
	}
	for _, text := range []string{"busbw", "busbw=460", "speed>1", "p99<2", "busbw>400Gb/s", "busbw>1@big"} {
		if _, err := ParseRequirement(text, []string{"busbw"}); err == nil {
			t.Errorf("%s was accepted", text)
		}
	}
}

func FuzzAnyFileIsReadOrRefused(f *testing.F) {
	f.Add(logHead + " 8 2 float sum -1 1 1 1 0 1 1 1 0\n" + logTail)
	f.Add("apiVersion: gpuctl/v1\nkind: PlanRun\nresults: [{sizeBytes: 8, timeUs: {min: 1, p50: 1, p90: 1, p99: 1, max: 1, mean: 1}}]\nfindings: []")
	f.Fuzz(func(t *testing.T, text string) {
		runs, err := parse([]byte(text))
		if err != nil {
			return
		}
		rows, _, _ := Compare(runs, runs, Options{ThresholdOnly: true})
		for _, c := range rows {
			if c.Verdict != Same {
				t.Errorf("a file differs from itself: %+v", c)
			}
		}
	})
}

func TestEqualTimesDoNotMakeFewRunsSignificant(t *testing.T) {
	for _, sides := range [][2][]float64{{{641, 641}, {531}}, {{531}, {641, 641}}, {{531, 531}, {641}}, {{641}, {531, 531}}, {{5, 5, 5}, {4, 4}}, {{4, 4}, {5, 5, 5}}} {
		rows, _, err := Compare(runsOf("p", 0, sides[0]...), runsOf("p", 0, sides[1]...), Options{MaxSlowdown: 0.05})
		if err != nil || rows[0].Verdict != Inconclusive {
			t.Errorf("%v: %+v, %v", sides, rows, err)
		}
	}
}
