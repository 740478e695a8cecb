package model

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"gpuctl/gpu/internal/aoti"
	"gpuctl/gpu/internal/elffile"
)

// files are the parts of a model. A bare shared object has only the first.
type files struct {
	object  *elffile.File
	archive *aoti.Archive
	aoti.Unpacked
}

func firstBytes(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, errors.New("it is not a model: it is not a regular file")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(io.LimitReader(file, 64))
}

// identify sets the format and the device, without running any of the file.
func (m *Model) identify(path string) (f files, err error) {
	switch start, err := firstBytes(path); {
	case err != nil:
		return f, err
	case bytes.HasPrefix(start, []byte("PK")):
		if f.archive, err = aoti.OpenArchive(path, m.options.Name); err != nil {
			return f, err
		}
		if f.Unpacked, err = f.archive.Unpack(m.folder); err != nil {
			return f, err
		}
		path = f.Library
	case bytes.HasPrefix(start, []byte("version https://git-lfs")):
		return f, errors.New("it is not a model but a Git LFS pointer; run git lfs pull")
	case !bytes.HasPrefix(start, []byte("\x7fELF")):
		return f, errors.New("it is not a model: it is neither a Linux shared object nor a .pt2 archive")
	case m.options.Name != "":
		return f, errors.New("only a .pt2 archive has models to pick by name")
	}
	if f.object, err = elffile.Read(path); err != nil {
		return f, err
	}
	needs := func(start string) bool {
		return slices.ContainsFunc(f.object.Needs, func(name string) bool { return strings.HasPrefix(name, start) })
	}
	switch {
	case f.object.Defines["AITemplateModelContainerCreate"] != 0:
		m.Format, m.Device = AITemplate, "cuda"
	case f.object.Defines["AOTInductorModelContainerCreateWithDevice"] != 0:
		m.Format, m.Device = AOTInductor, f.Device
		if m.Device == "" && (needs("libtorch_cuda") || needs("libcuda")) {
			m.Device = "cuda"
		} else if m.Device == "" {
			m.Device = "cpu"
		}
	default:
		return f, errors.New("it is not a model: this shared object has neither AITemplate's nor AOTInductor's interface")
	}
	if needs("libamdhip") || needs("libtorch_hip") {
		m.Device = "rocm"
	}
	if m.Format == AOTInductor && m.Device != "cpu" && m.Device != "cuda" {
		return f, fmt.Errorf("it was compiled for %q, and AOTInductor models can run on cpu and cuda", m.Device)
	}
	return f, nil
}
