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
	b := &binary{}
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

// lines gives the line of an address, and that of each call that was inlined around it. The last has no name yet.
func (b *binary) lines(address uint64) []tracefile.Symbol {
	if b.debug == nil {
		return nil
	}
	entries := b.debug.Reader()
	unit, err := entries.SeekPC(address)
	if err != nil {
		return nil
	}
	table, err := b.debug.LineReader(unit)
	if err != nil || table == nil {
		return nil
	}
	line := findLine(table, address)
	if line.File == nil {
		return nil
	}
	symbols := []tracefile.Symbol{{File: line.File.Name, Line: line.Line}}
	for _, call := range slices.Backward(b.inlinedCalls(entries, address)) {
		symbols[len(symbols)-1].Function = b.nameOf(call)
		var caller tracefile.Symbol
		file, _ := call.Val(dwarf.AttrCallFile).(int64)
		if files := table.Files(); file >= 0 && file < int64(len(files)) && files[file] != nil {
			number, _ := call.Val(dwarf.AttrCallLine).(int64)
			caller.File, caller.Line = files[file].Name, int(number)
		}
		symbols = append(symbols, caller)
	}
	return symbols
}

// findLine reads the whole table. SeekPC needs it sorted, which it is not once main has a section of its own.
func findLine(table *dwarf.LineReader, address uint64) (found dwarf.LineEntry) {
	previous := dwarf.LineEntry{EndSequence: true}
	for next := previous; table.Next(&next) == nil; previous = next {
		if !previous.EndSequence && previous.Address <= address && address < next.Address {
			found = previous
		}
	}
	return found
}

// inlinedCalls lists those that hold an address, outermost first. The reader stands at a unit's first child.
func (b *binary) inlinedCalls(entries *dwarf.Reader, address uint64) (calls []*dwarf.Entry) {
	for {
		entry, err := entries.Next()
		if err != nil || entry == nil || entry.Tag == dwarf.TagCompileUnit {
			return calls
		}
		if entry.Tag != dwarf.TagInlinedSubroutine {
			continue
		}
		ranges, _ := b.debug.Ranges(entry)
		if slices.ContainsFunc(ranges, func(r [2]uint64) bool { return r[0] <= address && address < r[1] }) {
			calls = append(calls, entry)
		}
	}
}

// nameOf follows an inlined call to its function's declaration.
func (b *binary) nameOf(entry *dwarf.Entry) string {
	for range 4 {
		for _, attribute := range []dwarf.Attr{dwarf.AttrLinkageName, dwarf.AttrName} {
			if name, ok := entry.Val(attribute).(string); ok {
				return readable(name)
			}
		}
		offset, ok := entry.Val(dwarf.AttrAbstractOrigin).(dwarf.Offset)
		if !ok {
			offset, ok = entry.Val(dwarf.AttrSpecification).(dwarf.Offset)
		}
		if !ok {
			break
		}
		entries := b.debug.Reader()
		entries.Seek(offset)
		if entry, _ = entries.Next(); entry == nil {
			break
		}
	}
	return ""
}
