package memtrace

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"gpuctl/profiler/internal/tracefile"
	"gpuctl/profiler/report"
)

func notice(kind, format string, args ...any) report.Finding {
	return report.Finding{Kind: kind, Severity: "notice", Message: fmt.Sprintf(format, args...)}
}

func warning(kind, format string, args ...any) report.Finding {
	return report.Finding{Kind: kind, Severity: "warning", Message: fmt.Sprintf(format, args...)}
}

// analyzer gathers an Analysis, a process at a time.
type analyzer struct {
	Analysis
	profile  *memoryProfile
	timeline *timeline
	// largest indexes the results by layer and device.
	largest map[[2]string]int
	// all sums the headers' counts and joins their flags.
	all tracefile.Header
}

func (a *analyzer) found(f report.Finding) { a.Findings = append(a.Findings, f) }

func (a *analyzer) missing(format string, args ...any) {
	a.Incomplete, a.LeaksUnknown = true, "events are missing from the trace"
	a.found(warning("incomplete", format, args...))
}

// note adds what the reader must know about a process besides its rows.
func (a *analyzer) note(p *process) {
	h := &p.file.Header
	a.all.Flags |= h.Flags
	for tap := range h.Calls {
		a.all.Calls[tap] += h.Calls[tap]
		a.all.Lookups[tap] += h.Lookups[tap]
	}
	seconds := float64(p.now-h.Start) / 1e9
	if h.Stopped != 0 {
		a.missing("process %d: recording stopped after %.3f s (%v), and its last %d records are missing", h.PID, seconds, syscall.Errno(h.Stopped), h.Lost)
	}
	if p.unread > 0 {
		a.missing("process %d: %s is cut or damaged after %.3f s, and its last %d bytes are missing", h.PID, p.file.Path, seconds, p.unread)
	}
	if h.Flags&tracefile.MissedLookup != 0 {
		a.missing("process %d found one driver function in more libraries than can be wrapped, so calls may be missing", h.PID)
	}
	judgedAtExit := func(pool *pool) bool { return pool.layer != tracefile.Torch && pool.live > 0 }
	if p.complete() && !p.exited() && slices.ContainsFunc(p.pools, judgedAtExit) {
		why := fmt.Sprintf("process %d was killed, called exec or still runs", h.PID)
		a.LeaksUnknown = cmp.Or(a.LeaksUnknown, why)
		a.found(notice("no-exit", "%s, so blocks are not called leaks for being alive at its end", why))
	}
	if p.strayTags > 0 {
		a.found(warning("stray-address", "process %d: %d of the addresses given to report_tensor lay in no live block", h.PID, p.strayTags))
	}
	a.noteFaults(p)
}

func (a *analyzer) noteFaults(p *process) {
	for layer := range tracefile.Vulkan + 1 {
		if frees := p.unmatched[layer]; frees != nil {
			f := warning("unmatched-free", "process %d, %s: %d of the frees matched no live block; the first was of %#x", p.file.PID, layerName(layer), frees.count, frees.first)
			if frees.stack != nil {
				f.Message += " at " + frees.stack.Site().Site() + ", and the driver refused it"
			}
			a.found(f)
		}
	}
	for _, pool := range p.pools {
		if len(pool.outOfMemory) == 0 {
			continue
		}
		last := pool.outOfMemory[len(pool.outOfMemory)-1]
		f := warning("out-of-memory", "process %d, %s %s: %s asked for %s with %s allocated", p.file.PID, layerName(pool.layer), pool.deviceName(),
			last.Site, report.ReadableSize(last.RequestedBytes), report.ReadableSize(last.LiveBytes))
		if idle := last.ReservedBytes - last.LiveBytes; idle >= last.RequestedBytes {
			f.Hint = fmt.Sprintf("%s was reserved and unused, but in pieces; try PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True", report.ReadableSize(idle))
		}
		a.found(f)
	}
}

// conclude adds what holds for the whole run.
func (a *analyzer) conclude() {
	a.found(notice("taps", "%s", a.describeTaps()))
	if a.all.Flags&tracefile.SlowUnwinder != 0 {
		f := notice("unwinder", "libunwind.so.8 was not found, so native stacks came from glibc's slower unwinder")
		f.Hint = "install libunwind (libunwind8 on Debian and Ubuntu)"
		a.found(f)
	}
	if a.all.Flags&tracefile.NoPythonFrames != 0 {
		a.found(notice("python", "this Python's frames cannot be read, so sites are native; CPython 3.10 to 3.13 with the GIL works"))
	}
	steps, tensors, onCUDA, measured := 0, false, false, false
	for _, r := range a.Results {
		if r.Layer == layerName(tracefile.Torch) {
			tensors, steps = true, max(steps, r.Steps)
		}
		onCUDA = onCUDA || r.Layer == layerName(tracefile.Driver) && strings.HasPrefix(r.Device, "cuda")
		measured = measured || r.NVMLBytes > 0
	}
	if tensors && steps <= leastRises {
		f := notice("steps", "finding tensors that leak takes %d steps, and there were %d", leastRises+1, steps)
		f.Hint = "without an optimizer, call gpuctl.step() (see --write-api); python -I, -E and -S turn off steps and Python stacks"
		a.LeaksUnknown = cmp.Or(a.LeaksUnknown, f.Message)
		a.found(f)
	}
	if onCUDA && !measured {
		a.found(notice("nvml", "NVML gave no figure: it is absent, the run was too short, or a container hides process ids"))
	}
}

func (a *analyzer) describeTaps() string {
	var fired, lookups []string
	for _, t := range allTaps() {
		name := t.name
		if t.layer == tracefile.Driver {
			name = "driver (" + name + ")"
		}
		if calls := a.all.Calls[t.tap]; calls > 0 {
			fired = append(fired, fmt.Sprintf("%s, %d calls", name, calls))
		}
		if count := a.all.Lookups[t.tap]; count > 0 {
			lookups = append(lookups, fmt.Sprintf("%d by %s", count, t.name))
		}
	}
	text := "fired: " + cmp.Or(strings.Join(fired, "; "), "none")
	if lookups != nil {
		text += "; driver look-ups wrapped: " + strings.Join(lookups, ", ")
	}
	return text
}
