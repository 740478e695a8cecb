package report

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"gopkg.in/yaml.v3"
)

// MaxFileBytes bounds a report or log that is read.
const MaxFileBytes = 256 << 20

// kinds lists every kind of result that a saved report can hold.
func kinds() []Results {
	return []Results{
		PlanRuns{}, PlanVerifications{}, PlanDescriptions{}, PlanList{}, PlanTunings{},
		DeviceList{}, DeviceDescriptions{}, Checks{}, Comparisons{},
		KernelRuns{}, ModelBenchmarks{}, ModelDescriptions{}, MemoryTraces{}, CommTraces{},
	}
}

// ErrNotAReport is wrapped by the error for a text that does not claim to be a report.
var ErrNotAReport = errors.New("not a gpuctl report in YAML or JSON")

// ReadText returns a file's content as UTF-8, whatever byte-order mark it starts with. The name - is stdin.
func ReadText(name string, stdin io.Reader) ([]byte, error) {
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		stdin = file
	}
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(stdin, unicode.BOMOverride(transform.Nop)), MaxFileBytes+1))
	if err == nil && len(text) > MaxFileBytes {
		return nil, fmt.Errorf("%s is larger than %d MiB, which is the limit", name, MaxFileBytes>>20)
	}
	return text, err
}

// Parse reads a report that was saved as JSON or YAML.
func Parse(text []byte) (*Report, error) {
	if !bytes.Contains(text, []byte("apiVersion")) || !bytes.Contains(text, []byte("gpuctl")) {
		return nil, ErrNotAReport
	}
	text, err := asJSON(text)
	if err != nil {
		return nil, err
	}
	var saved struct {
		Report  `json:",inline"`
		Results jsontext.Value `json:"results"`
	}
	// A newer format may not fit, so its version is looked at first.
	var claim struct {
		APIVersion string `json:"apiVersion"`
	}
	if err := json.Unmarshal(text, &claim); err != nil {
		return nil, err
	}
	switch version := claim.APIVersion; {
	case !strings.HasPrefix(version, "gpuctl/v"):
		return nil, ErrNotAReport
	case version != APIVersion:
		return nil, fmt.Errorf("the report is %s, from a newer gpuctl; this one reads %s", version, APIVersion)
	}
	if err := json.Unmarshal(text, &saved); err != nil {
		return nil, err
	}
	// Findings come last, and YAML that is cut short may still parse.
	if saved.Results == nil || saved.Findings == nil {
		return nil, errors.New("the report lacks its results or findings; it may be cut short")
	}
	saved.Report.Results, err = parseResults(saved.Kind, saved.Results)
	return &saved.Report, err
}

func asJSON(text []byte) ([]byte, error) {
	if bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) {
		return text, nil
	}
	var value, more any
	documents := yaml.NewDecoder(bytes.NewReader(text))
	if err := documents.Decode(&value); err != nil {
		return nil, err
	}
	if err := documents.Decode(&more); more != nil || err != nil && !errors.Is(err, io.EOF) {
		return nil, errors.New("the file holds more than one YAML document; save each report in its own")
	}
	return json.Marshal(value)
}

func parseResults(kind string, text jsontext.Value) (Results, error) {
	for _, empty := range kinds() {
		if empty.kind() != kind {
			continue
		}
		results := reflect.New(reflect.TypeOf(empty))
		if err := json.Unmarshal(text, results.Interface()); err != nil {
			return nil, fmt.Errorf("results: %w", err)
		}
		return results.Elem().Interface().(Results), nil
	}
	return nil, fmt.Errorf("%q is not a kind of report that this gpuctl knows", kind)
}
