package kerneljob

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"gpuctl/cmd/internal/exit"
	"gpuctl/cmd/internal/pending"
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
	var files pending.Files
	defer files.Discard()
	for _, a := range r.tensors {
		file := files.Create(r.savePath(a))
		if file == nil {
			return files.Err()
		}
		if err := a.with(r.buffers[a].result.Data()).WriteNPY(file); err != nil {
			return err
		}
	}
	return errors.Join(files.Commit(), sequence.Close())
}
