package kerneljob

import (
	"context"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"gpuctl/cmd/internal/exit"
	"gpuctl/gpu/compute"
)

func (r *runner) savePath(a *array) string { return filepath.Join(r.SaveDir, a.name+".npy") }

// prepareFolder makes the folder of --save, unless saving would replace one of the job's own files.
func (r *runner) prepareFolder() error {
	if r.SaveDir == "" {
		return nil
	}
	for _, a := range r.tensors {
		target, err := os.Stat(r.savePath(a))
		if err != nil {
			continue
		}
		for _, path := range r.inputs {
			if input, err := os.Stat(path); err == nil && os.SameFile(input, target) {
				return exit.Errorf(exit.Usage, "--save would replace %s, which the job reads; choose another folder", path)
			}
		}
	}
	return exit.With(exit.Usage, os.MkdirAll(r.SaveDir, 0o777))
}

// save writes every tensor as the last pass left it.
func (r *runner) save(ctx context.Context) error {
	sequence, err := r.manager.NewSequence(compute.SequenceOptions{})
	if err != nil {
		return err
	}
	if err := sequence.Record(r.downloadOps(r.tensors)...); err != nil {
		return err
	}
	if err := r.pass(ctx, sequence, "saving"); err != nil {
		return err
	}
	for _, a := range r.tensors {
		if err := r.saveOne(a); err != nil {
			return err
		}
	}
	return sequence.Close()
}

func (r *runner) saveOne(a *array) error {
	file, err := renameio.NewPendingFile(r.savePath(a), renameio.WithTempDir(r.SaveDir), renameio.WithPermissions(0o666))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	if err := a.with(r.buffers[a].result.Data()).WriteNPY(file); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}
