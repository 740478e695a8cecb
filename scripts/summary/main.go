// Summary reads the output of go test -json. It prints failures, each package's
// outcome and the reasons for skips. With CI=true it fails if a tool was missing.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"slices"
	"strings"
)

type event struct {
	Action, Package, Test, Output string
	Elapsed                       float64
}

func main() {
	log.SetFlags(0)
	skips, err := printOutcomes(json.NewDecoder(os.Stdin))
	if err != nil {
		log.Fatal(err)
	}
	missing := false
	for _, reason := range slices.Sorted(maps.Keys(skips)) {
		tests := slices.Compact(slices.Sorted(slices.Values(skips[reason])))
		fmt.Printf("skipped (%s): %s\n", reason, strings.Join(tests, ", "))
		missing = missing || strings.HasPrefix(reason, "missing tool")
	}
	if missing && os.Getenv("CI") == "true" {
		log.Fatal("a tool is missing, which CI=true makes a failure")
	}
}

// printOutcomes returns the tests that were skipped for each reason.
func printOutcomes(events *json.Decoder) (map[string][]string, error) {
	skips, output := map[string][]string{}, map[string][]string{}
	for {
		var e event
		if err := events.Decode(&e); err == io.EOF {
			return skips, nil
		} else if err != nil {
			return nil, err
		}
		switch key := e.Package + " " + e.Test; {
		case e.Action == "build-output":
			fmt.Print(e.Output)
		case e.Action == "output" && !strings.HasPrefix(e.Output, "=== "):
			output[key] = append(output[key], e.Output)
		case e.Action == "fail":
			fmt.Print(strings.Join(output[key], ""))
		case e.Action == "pass" && e.Test == "":
			fmt.Printf("ok   %s (%.1fs)\n", e.Package, e.Elapsed)
		case e.Action == "skip" && e.Test != "":
			lines := output[key]
			_, reason, _ := strings.Cut(strings.TrimSpace(lines[max(len(lines)-2, 0)]), ": ")
			test, _, _ := strings.Cut(e.Test, "/")
			skips[reason] = append(skips[reason], test)
		}
	}
}
