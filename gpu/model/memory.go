package model

import (
	"os"
	"runtime/debug"
	"strconv"
	"strings"
)

// Memory is what a model takes. A figure that is not known is 0.
type Memory struct {
	// PeakHostBytes is the most that the process has had resident, apart from the samples of
	// Time and the copy of a model that checks shapes. After those, the kernel's VmHWM is reset.
	PeakHostBytes int64
	// DeviceBytes is how far the GPU's free memory has fallen since before loading, whoever took it.
	DeviceBytes int64
	// ContainerBytes is what an AITemplate container allocated when it was created.
	ContainerBytes int64
}

// Memory reads the figures now. A Timing that the caller still holds is counted.
func (m *Model) Memory() (memory Memory) {
	memory.PeakHostBytes = m.peak.read()
	if m.device != nil {
		if free, err := m.device.context.FreeBytes(); err == nil {
			memory.DeviceBytes = max(m.device.freeAtStart-free, 0)
		}
	}
	if b, ok := m.backend.(*templateBackend); ok {
		memory.ContainerBytes = b.bytes
	}
	return memory
}

// hostPeak follows the peak of resident memory, without the stretches in which measuring raises it.
type hostPeak struct {
	bytes int64
	// inflated says that the kernel's figure covers such a stretch.
	inflated bool
}

func (p *hostPeak) read() int64 {
	if p.inflated {
		debug.FreeOSMemory()
		// This lowers the peak to what is resident now. Where it fails, the figure errs on the high side.
		_ = os.WriteFile("/proc/self/clear_refs", []byte("5"), 0)
		p.inflated = false
	}
	status, _ := os.ReadFile("/proc/self/status")
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	number, _, _ := strings.Cut(rest, "kB")
	kibibytes, _ := strconv.ParseInt(strings.TrimSpace(number), 10, 64)
	p.bytes = max(p.bytes, kibibytes<<10)
	return p.bytes
}

// leaveOut counts only the memory that the work does not give back.
func (p *hostPeak) leaveOut(work func()) {
	p.read()
	work()
	p.inflated = true
	p.read()
}
