package preload

import (
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Taps gives the variables that turn on a group of taps, in the library in a folder.
type Taps func(folder string) []string

// Program is what to run.
type Program struct {
	Args           []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// ErrCannotRun is wrapped by the error for a program that is absent or not executable.
var ErrCannotRun = errors.New("cannot run the program")

// interruptIgnored is read before main catches SIGINT, which hides it. A shell ignores it for jobs in the background.
var interruptIgnored = signal.Ignored(syscall.SIGINT)

// Process is a program that runs with the library.
type Process struct {
	// Untraceable says why the loader will not preload into the program itself, or is empty.
	Untraceable string

	command *exec.Cmd
	signals chan os.Signal
	// marker is a variable that all the program's processes inherit, and no others.
	marker      string
	interrupted atomic.Int64
}

// Start runs a program. The paths of its processes' traces begin with the prefix, which is absolute.
// Until Wait returns, signals to this process are passed on.
func Start(program Program, taps Taps, prefix string) (*Process, error) {
	path, err := exec.LookPath(program.Args[0])
	// The user's PATH may name the current folder, and the shell would follow it.
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return nil, fmt.Errorf("%w: %w", ErrCannotRun, err)
	}
	folder, err := Locate()
	if err != nil {
		return nil, err
	}
	p := &Process{Untraceable: untraceable(path), signals: make(chan os.Signal, 8), marker: prefixVariable + prefix, command: &exec.Cmd{
		Path: path, Args: program.Args, Env: environment(folder, taps, prefix),
		Stdin: program.Stdin, Stdout: program.Stdout, Stderr: program.Stderr,
	}}
	if interruptIgnored {
		signal.Ignore(syscall.SIGINT)
	}
	for _, s := range []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2} {
		// Catching what nohup ignores would turn it back on in the program.
		if !signal.Ignored(s) {
			signal.Notify(p.signals, s)
		}
	}
	if err := p.command.Start(); err != nil {
		signal.Stop(p.signals)
		return nil, fmt.Errorf("%w: %w", ErrCannotRun, err)
	}
	go p.forwardSignals()
	return p, nil
}

func untraceable(path string) string {
	if info, err := os.Stat(path); err == nil && info.Mode()&os.ModeSetuid != 0 && int(info.Sys().(*syscall.Stat_t).Uid) != os.Getuid() {
		return path + " is set-user-ID, so the loader ignores LD_PRELOAD"
	}
	file, err := elf.Open(path)
	if err != nil {
		return ""
	}
	defer func() { _ = file.Close() }()
	if !slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return path + " is statically linked, so no library can be preloaded into it; link it dynamically (a static CUDA runtime is fine)"
	}
	return ""
}

func (p *Process) forwardSignals() {
	for s := range p.signals {
		if s != syscall.SIGUSR1 && s != syscall.SIGUSR2 {
			p.interrupt()
		}
		// A terminal sends these to the program too, and twice would mean something else.
		if (s == syscall.SIGINT || s == syscall.SIGQUIT) && inForeground() {
			continue
		}
		_ = p.command.Process.Signal(s)
	}
}

func (p *Process) interrupt() { p.interrupted.CompareAndSwap(0, time.Now().UnixNano()) }

// Interrupted returns the wall time, in nanoseconds, at which the program was first told to end, or 0.
func (p *Process) Interrupted() int64 { return p.interrupted.Load() }

func inForeground() bool {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer func() { _ = terminal.Close() }()
	group, err := unix.IoctlGetUint32(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && int(group) == syscall.Getpgrp()
}

// Wait returns the program's exit status as a shell gives it: 128 and the signal, if one ended it.
func (p *Process) Wait() (int, error) {
	err := p.command.Wait()
	signal.Stop(p.signals)
	close(p.signals)
	state := p.command.ProcessState
	if state == nil {
		return 0, err
	}
	if status := state.Sys().(syscall.WaitStatus); status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	if state.ExitCode() != 0 {
		err = nil
	}
	return state.ExitCode(), err
}
