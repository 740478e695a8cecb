// Package elffile reads what a shared object says about itself, without running it.
package elffile

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// File describes a shared object for this machine.
type File struct {
	// Path is absolute, so that the loader does not search for it.
	Path string
	// Defines gives the address of each exported symbol.
	Defines map[string]uint64
	// Slots gives the address through which each imported function is called.
	Slots map[string]uint64
	Needs []string
	// stackFlags is the offset of the flags that ask for an executable stack, or 0.
	stackFlags int64
	// searches holds the folders in which it looks for other libraries.
	searches string
}

// Read refuses a file that is truncated, or is no shared object for this machine.
func Read(path string) (*File, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	f := &File{Path: path, Defines: map[string]uint64{}, Slots: map[string]uint64{}}
	if err = f.read(file); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the shared object is truncated")
	}
	return f, err
}

func (f *File) read(file *os.File) error {
	object, err := elf.NewFile(file)
	if err != nil {
		return err
	}
	here := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[runtime.GOARCH]
	if object.Machine != here || object.Class != elf.ELFCLASS64 || object.Data != elf.ELFDATA2LSB {
		return fmt.Errorf("it was built for another architecture (%v, %v), and this machine is %v", object.Machine, object.Class, here)
	}
	if object.Type != elf.ET_DYN {
		return fmt.Errorf("it is not a model: its ELF type is %v, not a shared object", object.Type)
	}
	var header elf.Header64
	if err := binary.Read(file, binary.LittleEndian, &header); err != nil {
		return err
	}
	for i, segment := range object.Progs {
		if segment.Type == elf.PT_GNU_STACK && segment.Flags&elf.PF_X != 0 {
			f.stackFlags = int64(header.Phoff) + int64(i)*int64(header.Phentsize) + 4
		}
	}
	for _, tag := range []elf.DynTag{elf.DT_RPATH, elf.DT_RUNPATH} {
		paths, _ := object.DynString(tag)
		f.searches += strings.NewReplacer("{", "", "}", "").Replace(strings.Join(paths, ":"))
	}
	if f.Needs, err = object.ImportedLibraries(); err != nil {
		return err
	}
	return f.readSymbols(object)
}

func (f *File) readSymbols(object *elf.File) error {
	symbols, err := object.DynamicSymbols()
	if err != nil {
		return err
	}
	for _, symbol := range symbols {
		if symbol.Section != elf.SHN_UNDEF {
			f.Defines[symbol.Name] = symbol.Value
		}
	}
	for _, section := range object.Sections {
		if section.Type != elf.SHT_RELA {
			continue
		}
		data, err := section.Data()
		if err != nil {
			return err
		}
		const entryBytes = 24
		for entry := range slices.Chunk(data[:len(data)/entryBytes*entryBytes], entryBytes) {
			// The list of symbols leaves out number 0.
			i := int(elf.R_SYM64(binary.LittleEndian.Uint64(entry[8:]))) - 1
			if i >= 0 && i < len(symbols) && symbols[i].Section == elf.SHN_UNDEF {
				f.Slots[symbols[i].Name] = binary.LittleEndian.Uint64(entry)
			}
		}
	}
	return nil
}

// Loadable returns the path to load. Linking weights in with objcopy marks a library as needing an executable
// stack, which glibc 2.41 refuses. Such a file loses the mark: in place if it is in the folder, and else in a copy there.
func (f *File) Loadable(folder string) (path string, err error) {
	switch {
	case f.stackFlags == 0:
		return f.Path, nil
	case filepath.Dir(f.Path) == folder:
		return f.Path, f.unmark(f.Path)
	case strings.Contains(f.searches, "$ORIGIN/.."):
		// A copy would not find its libraries.
		return f.Path, nil
	case strings.Contains(f.searches, "$ORIGIN"):
		if err := f.linkSiblings(folder); err != nil {
			return "", err
		}
	}
	return f.Copy(folder)
}

// Copy writes a copy that needs no executable stack into a folder. The loader takes it for another library.
func (f *File) Copy(folder string) (path string, err error) {
	from, err := os.Open(f.Path)
	if err != nil {
		return "", err
	}
	defer func() { _ = from.Close() }()
	to, err := os.CreateTemp(folder, "*.so")
	if err != nil {
		return "", err
	}
	_, err = io.Copy(to, from)
	if err = errors.Join(err, to.Close()); err == nil && f.stackFlags != 0 {
		err = f.unmark(to.Name())
	}
	return to.Name(), err
}

func (f *File) unmark(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteAt([]byte{byte(elf.PF_R | elf.PF_W)}, f.stackFlags)
	return errors.Join(err, file.Close())
}

// linkSiblings lets a copy in the folder find the libraries that lie beside or below the original.
func (f *File) linkSiblings(folder string) error {
	entries, err := os.ReadDir(filepath.Dir(f.Path))
	for _, entry := range entries {
		err = errors.Join(err, os.Symlink(filepath.Join(filepath.Dir(f.Path), entry.Name()), filepath.Join(folder, entry.Name())))
	}
	return err
}
