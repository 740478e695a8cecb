package stacks

import (
	"cmp"
	"debug/dwarf"
	"debug/elf"
	"encoding/hex"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/ianlancetaylor/demangle"

	"gpuctl/profiler/internal/tracefile"
)

// module is a program or library, as a trace names it.
type module struct{ path, identity string }

func (m module) key(address uint32) string { return fmt.Sprintf("%s+%x", m.identity, address) }

// binary is what a module's file says about its addresses.
type binary struct {
	// functions are sorted by address.
	functions []elf.Symbol
	debug     *dwarf.Data
	units     map[dwarf.Offset]*unit
}

// openBinary returns nil unless the file is the one that ran.
func openBinary(m module) *binary {
	info, err := os.Stat(m.path)
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := elf.Open(m.path)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	id := buildID(file)
	if cmp.Or(id, fmt.Sprintf("%d@%d", info.Size(), info.ModTime().Unix())) != m.identity {
		return nil
	}
	b := &binary{units: map[dwarf.Offset]*unit{}}
	if b.functions, err = file.Symbols(); err != nil {
		b.functions, _ = file.DynamicSymbols()
	}
	b.functions = slices.DeleteFunc(b.functions, func(s elf.Symbol) bool { return elf.ST_TYPE(s.Info) != elf.STT_FUNC || s.Size == 0 })
	slices.SortStableFunc(b.functions, func(x, y elf.Symbol) int { return cmp.Compare(x.Value, y.Value) })
	// A framework's debug information can take gigabytes, and its lines are never a site.
	if !isVendorLibrary(m.path) {
		b.debug, _ = file.DWARF()
	}
	return b
}

func buildID(file *elf.File) string {
	const noteHeader, longest = 16, 64
	section := file.Section(".note.gnu.build-id")
	if section == nil {
		return ""
	}
	note, err := section.Data()
	if err != nil || len(note) <= noteHeader {
		return ""
	}
	size := min(int(file.ByteOrder.Uint32(note[4:])), longest, len(note)-noteHeader)
	return hex.EncodeToString(note[noteHeader:][:size])
}

func (b *binary) symbols(address uint64) []tracefile.Symbol {
	symbols := b.lines(address)
	if symbols == nil {
		symbols = make([]tracefile.Symbol, 1)
	}
	after, _ := slices.BinarySearchFunc(b.functions, address+1, func(s elf.Symbol, a uint64) int { return cmp.Compare(s.Value, a) })
	if after > 0 && address-b.functions[after-1].Value < b.functions[after-1].Size {
		symbols[len(symbols)-1].Function = readable(b.functions[after-1].Name)
	}
	return symbols
}

// readable drops parameters, and suffixes such as .cold that the compiler adds.
func readable(name string) string {
	name, _, _ = strings.Cut(name, "@")
	for _, suffix := range []string{".cold", ".part.", ".isra.", ".constprop."} {
		name, _, _ = strings.Cut(name, suffix)
	}
	return demangle.Filter(name, demangle.NoParams, demangle.NoTemplateParams)
}
