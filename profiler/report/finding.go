package report

import (
	"fmt"
	"strings"
)

// String writes the finding as a compiler would, with a line for each site. Control characters are escaped.
func (f Finding) String() string {
	var text strings.Builder
	if f.File != "" {
		text.WriteString(Printable(f.File) + ": ")
	}
	fmt.Fprintf(&text, "%s: %s: %s", f.Severity, f.Kind, Printable(f.Message))
	for _, site := range f.Sites {
		text.WriteString("\n    " + Printable(site.String()))
	}
	if len(f.Ranks) > 1 {
		text.WriteString("\n    on ranks " + ranges(f.Ranks))
	}
	if f.SizeBytes > 0 {
		fmt.Fprintf(&text, "\n    seen at %d bytes", f.SizeBytes)
	}
	if f.Hint != "" {
		text.WriteString("\n    hint: " + Printable(f.Hint))
	}
	return text.String()
}

func (s Site) String() string {
	text := s.Op
	if s.Role != "" {
		text = s.Role + ": " + text
	}
	if s.Awaits != "" {
		text += " awaits " + s.Awaits
	}
	if s.Path != "" {
		text += " at " + s.Path
	}
	return strings.TrimSpace(text)
}

// ranges writes sorted numbers as in 0-3, 6.
func ranges(numbers []int) string {
	var runs []string
	for len(numbers) > 0 {
		n := 1
		for n < len(numbers) && numbers[n] == numbers[0]+n {
			n++
		}
		run := fmt.Sprint(numbers[0])
		if n > 1 {
			run += fmt.Sprint("-", numbers[n-1])
		}
		runs, numbers = append(runs, run), numbers[n:]
	}
	return strings.Join(runs, ", ")
}
