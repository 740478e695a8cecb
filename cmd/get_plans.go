package cmd

import (
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"gpuctl/cmd/internal/exit"
	"gpuctl/cmd/internal/source"
	"gpuctl/cmd/internal/sweep"
	"gpuctl/plans/algorithms"
	"gpuctl/profiler/report"
)

type getPlansOptions struct {
	reporter reporter
	dirs     []string
	selector string
}

func newGetPlans(in *invocation) *cobra.Command {
	o := &getPlansOptions{}
	command := &cobra.Command{
		Use:     "plans [COLLECTIVE...]",
		Aliases: []string{"plan"},
		Short:   "List the built-in plans, and those of --plans",
		Long: `List the plans among which run-plan and tune-plans choose. -o wide shows their tags.

A built-in plan is made for any number of ranks. Add -xN to its name, as in
allreduce/direct-x16, to divide each rank's work among N blocks.`,
		Example: `  gpuctl get plans
  gpuctl get plans allreduce -l packets -o wide`,
		RunE: func(_ *cobra.Command, args []string) error {
			if err := o.reporter.complete(); err != nil {
				return err
			}
			return o.run(args)
		},
	}
	addCatalogFlags(command, &o.dirs, &o.selector)
	o.reporter.addFlags(command, in)
	return command
}

func (o *getPlansOptions) run(collectives []string) error {
	selector, err := parseCatalogFlags(o.dirs, o.selector)
	if err != nil {
		return err
	}
	list, err := o.list()
	list = slices.DeleteFunc(list, func(p report.ListedPlan) bool {
		return !sweep.HasTags(selector, p.Tags) || len(collectives) > 0 && !slices.Contains(collectives, p.Collective)
	})
	if len(list) == 0 {
		o.reporter.Notice("no plan matches")
	}
	return o.reporter.finish(list, err)
}

func (o *getPlansOptions) list() (list report.PlanList, err error) {
	for _, dir := range o.dirs {
		for _, from := range source.Folder(dir) {
			plan, _, err := from.Lower(algorithms.Options{})
			if err != nil {
				o.reporter.Found(exit.Of(err), report.Finding{Kind: "unreadable", Severity: "error", Message: err.Error()})
				continue
			}
			listed := report.ListedPlan{
				Name: plan.Name, Collective: strings.ToLower(plan.Collective), File: from.Name, Ranks: len(plan.Ranks),
				InPlace: &plan.InPlace, MinSizeBytes: int64(min(plan.MinSize, math.MaxInt64)), Tags: plan.Features(),
			}
			if plan.MaxSize < math.MaxInt64 {
				listed.MaxSizeBytes = int64(plan.MaxSize)
			}
			list = append(list, listed)
		}
	}
	for _, a := range algorithms.All() {
		// The smallest job with two nodes shows every tag.
		h, err := a.Handle(algorithms.Options{Ranks: 2, RanksPerNode: 1})
		if err != nil {
			return list, err
		}
		list = append(list, report.ListedPlan{Name: a.Name, Collective: a.Collective(), Tags: h.Tags, Summary: a.Summary})
	}
	return list, nil
}
