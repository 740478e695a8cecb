// Package pending opens output files before long work, and puts them in place whole after it.
package pending

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// Files is a set of files that are not yet in place.
type Files struct {
	files []*renameio.PendingFile
	err   error
}

// Create returns nil for an empty path, and for one that cannot be written; see Err.
func (f *Files) Create(path string) io.Writer {
	if path == "" {
		return nil
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		f.err = errors.Join(f.err, fmt.Errorf("%s is not a regular file", path))
		return nil
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithPermissions(0o666))
	if err != nil {
		f.err = errors.Join(f.err, fmt.Errorf("cannot write %s: %w", path, cmp.Or(errors.Unwrap(err), err)))
		return nil
	}
	f.files = append(f.files, file)
	return file
}

// Err returns what went wrong in Create.
func (f *Files) Err() error { return f.err }

// Commit puts the files in place.
func (f *Files) Commit() (err error) {
	for _, file := range f.files {
		err = errors.Join(err, file.CloseAtomicallyReplace())
	}
	return err
}

// Discard removes the files that were not committed.
func (f *Files) Discard() {
	for _, file := range f.files {
		_ = file.Cleanup()
	}
}
