package sweep

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"gpuctl/cmd/internal/exit"
	"gpuctl/cmd/internal/source"
	"gpuctl/plans"
	"gpuctl/plans/algorithms"
	"gpuctl/plans/program"
	"gpuctl/plans/verify"
	"gpuctl/profiler/report"
)

// candidate is a well-formed plan.
type candidate struct {
	// file is empty for a built-in plan.
	file    string
	plan    *plans.Plan
	program *program.Program
}

func (c *candidate) name() string { return cmp.Or(c.file, c.plan.Name) }

// load returns nil, and tells the observer why, if a source is unreadable or malformed.
func (s *Sweep) load(ctx context.Context, from source.Source) (*candidate, error) {
	c, shape := &candidate{file: from.Name}, algorithms.Options{}
	var err error
	if from.Kind == source.BuiltIn {
		c.file = ""
		if shape, err = s.shape(); err != nil {
			return nil, err
		}
	}
	err = source.Interruptible(ctx, func() (err error) {
		if c.plan, err = from.Read(shape); err == nil {
			c.program, err = program.Lower(c.plan)
			err = exit.With(exit.FaultyPlan, err)
		}
		return err
	})
	if err := s.agreeOnPlan(ctx, c, err); err != nil {
		return nil, err
	}
	switch code := exit.Of(err); code {
	case exit.Passed:
		return c, nil
	case exit.FaultyPlan:
		s.found(code, from.Name, verify.InvalidResult(err).Findings)
	case exit.Usage:
		s.observer.Found(code, report.Finding{Kind: "unreadable", Severity: "error", File: from.Name, Message: err.Error()})
	default:
		return nil, err
	}
	return nil, nil
}

func (s *Sweep) found(code exit.Code, file string, findings []verify.Finding) {
	for _, f := range source.Findings(findings) {
		if f.File = file; code == exit.Passed {
			f.Severity = "warning"
		}
		s.observer.Found(code, f)
	}
}

// admit verifies a plan, and reports whether it may run.
func (s *Sweep) admit(ctx context.Context, c *candidate) (bool, error) {
	var result verify.Result
	if err := source.Interruptible(ctx, func() error { result = verify.Program(c.program); return nil }); err != nil {
		return false, err
	}
	switch verdict := result.Verdict; {
	case verdict == verify.Invalid:
		s.found(exit.FaultyPlan, c.name(), result.Findings)
		return false, nil
	case verdict.Faulty() && !s.AllowFaulty:
		s.found(exit.FaultyPlan, c.name(), result.Findings)
		s.observer.Notice(fmt.Sprintf("%s was not run; --allow-faulty runs it all the same", c.name()))
		return false, nil
	case verdict.Faulty() || verdict == verify.Undecided:
		s.found(exit.Passed, c.name(), result.Findings)
	case len(result.Findings) > 0:
		var kinds []string
		for _, f := range result.Findings {
			kinds = append(kinds, f.Kind)
		}
		s.observer.Notice(fmt.Sprintf("%s has warnings %v; verify-plan shows them", c.name(), slices.Compact(kinds)))
	}
	return true, nil
}
