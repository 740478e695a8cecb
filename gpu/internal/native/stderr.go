package native

import (
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// capturing guards descriptor 2, which the whole process shares.
var capturing sync.Mutex

// CaptureStderr returns what the process writes to stderr during a call, for
// libraries that give the cause of a failure nowhere else.
func CaptureStderr(call func()) (text string, err error) {
	capturing.Lock()
	defer capturing.Unlock()
	descriptor, err := unix.MemfdCreate("stderr", unix.MFD_CLOEXEC)
	if err != nil {
		return "", err
	}
	file := os.NewFile(uintptr(descriptor), "stderr")
	defer func() { err = errors.Join(err, file.Close()) }()
	saved, err := unix.FcntlInt(uintptr(unix.Stderr), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	if err = unix.Dup3(descriptor, unix.Stderr, 0); err == nil {
		call()
		err = unix.Dup3(saved, unix.Stderr, 0)
	}
	const most = 1 << 20
	written, readErr := io.ReadAll(io.NewSectionReader(file, 0, most))
	return string(written), errors.Join(err, readErr, unix.Close(saved))
}
