package gputest

import (
	"os/exec"
	"strings"
	"testing"
)

// CompileC checks a C source that includes system headers, or skips the test if the header is missing.
// The arguments go to the compiler after the source. It returns the compiler's complaints.
func CompileC(t testing.TB, header, source string, args ...string) (complaints string, ok bool) {
	t.Helper()
	compile := func(source string, args ...string) (string, bool) {
		command := exec.Command(Tool(t, "cc"), append([]string{"-O2", "-Wall", "-Wextra", "-Werror", "-x", "c", "-"}, args...)...)
		command.Stdin = strings.NewReader(source)
		output, err := command.CombinedOutput()
		return string(output), err == nil
	}
	if _, found := compile("#include <"+header+">\n", "-fsyntax-only"); !found {
		t.Skip("missing tool:", header)
	}
	return compile("#include <stddef.h>\n#include <"+header+">\n"+source, args...)
}
