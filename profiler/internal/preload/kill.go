package preload

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"
)

// Kill ends the program and all that it started: by SIGTERM, so that a launcher can clean up, and then by SIGKILL.
func (p *Process) Kill() {
	const grace, poll = 2 * time.Second, 10 * time.Millisecond
	p.interrupt()
	// A handle stays with its process, even if the id is given to another.
	handles := map[int]*os.Process{}
	signal := func(s syscall.Signal) (running int) {
		for _, pid := range p.family(handles) {
			if handles[pid] == nil {
				// On Unix this cannot fail.
				handles[pid], _ = os.FindProcess(pid)
			}
			if handles[pid].Signal(s) == nil {
				running++
			}
		}
		return running
	}
	signal(syscall.SIGTERM)
	for end := time.Now().Add(grace); time.Now().Before(end) && signal(0) > 0; {
		time.Sleep(poll)
	}
	signal(syscall.SIGKILL)
}

// family lists the running processes that are known, or have the program's marker, or descend from one of those.
// A group would miss torchrun's workers, which have sessions of their own, and a process can overwrite its marker.
func (p *Process) family(known map[int]*os.Process) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	children := map[int][]int{}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		parent, running := parentOf(pid)
		if !running {
			continue
		}
		handle := known[pid]
		if pid == p.command.Process.Pid {
			handle = p.command.Process
		}
		variables, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
		if handle != nil && handle.Signal(syscall.Signal(0)) == nil || bytes.Contains(variables, []byte(p.marker+"\x00")) {
			pids = append(pids, pid)
		} else {
			children[parent] = append(children[parent], pid)
		}
	}
	for i := 0; i < len(pids); i++ {
		pids = slices.Concat(pids, children[pids[i]])
	}
	return pids
}

func parentOf(pid int) (parent int, running bool) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	var state string
	// The name before these fields can hold anything.
	_, err := fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &parent)
	return parent, err == nil && state != "Z"
}

// Running says that a process of this machine has not ended.
func Running(pid int) bool {
	_, running := parentOf(pid)
	return running
}
