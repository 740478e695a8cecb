package report

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/util/jsonpath"
)

// Format writes a report in one form.
type Format func(*Report, io.Writer) error

// FormatNames lists what ParseFormat takes.
const FormatNames = "table, wide, yaml, json, csv, markdown or jsonpath=TEMPLATE"

// ParseFormat reads the name of an output format.
func ParseFormat(name string) (Format, error) {
	switch name := strings.ToLower(name); name {
	case "table", "wide":
		return func(r *Report, w io.Writer) error { return r.Results.table(name == "wide").writeText(w) }, nil
	case "yaml":
		return (*Report).writeYAML, nil
	case "json":
		return (*Report).writeJSON, nil
	case "csv":
		return (*Report).writeCSV, nil
	case "markdown":
		return (*Report).writeMarkdown, nil
	}
	if template, ok := strings.CutPrefix(name, "jsonpath="); ok && template != "" {
		return jsonPathFormat(template)
	}
	return nil, fmt.Errorf("unknown output format %q; choose %s", name, FormatNames)
}

// jsonPathFormat takes kubectl's templates. As there, the braces around a single path may be left out.
func jsonPathFormat(template string) (Format, error) {
	if !strings.Contains(template, "{") {
		template = "{." + strings.TrimPrefix(template, ".") + "}"
	}
	path := jsonpath.New("output").AllowMissingKeys(true)
	if err := path.Parse(template); err != nil {
		return nil, fmt.Errorf("jsonpath %s: %w", template, err)
	}
	return func(r *Report, w io.Writer) error {
		text, err := marshal(r)
		if err != nil {
			return err
		}
		// This decoder keeps integers, which would otherwise print as 6.7108864e+07.
		var value any
		if err := kjson.Unmarshal(text, &value); err != nil {
			return err
		}
		return path.Execute(w, value)
	}, nil
}

// File is a report's destination on disk.
type File struct {
	path   string
	format Format
}

// NewFile checks, before any work is spent, that a report can be saved at a path.
// The extension gives the format.
func NewFile(path string) (*File, error) {
	format, known := map[string]Format{
		".yaml": (*Report).writeYAML, ".yml": (*Report).writeYAML, ".json": (*Report).writeJSON,
		".csv": (*Report).writeCSV, ".md": (*Report).writeMarkdown, ".html": (*Report).writeHTML,
	}[strings.ToLower(filepath.Ext(path))]
	if !known {
		return nil, fmt.Errorf("%s: a report's name must end in .yaml, .json, .csv, .md or .html", path)
	}
	return newFile(path, format)
}

func newFile(path string, format Format) (*File, error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	probe, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return nil, fmt.Errorf("cannot write %s: %w", path, cmp.Or(errors.Unwrap(err), err))
	}
	return &File{path, format}, probe.Cleanup()
}

// Save replaces the file in one step, so that a reader sees the old report or all of the new.
func (f *File) Save(r *Report) error {
	var text bytes.Buffer
	if err := f.format(r, &text); err != nil {
		return err
	}
	if err := renameio.WriteFile(f.path, text.Bytes(), 0o666, renameio.WithTempDir(filepath.Dir(f.path))); err != nil {
		return fmt.Errorf("writing %s: %w", f.path, err)
	}
	return nil
}
