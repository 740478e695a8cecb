package report

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// ListedPlan is a built-in plan, or one from a folder.
type ListedPlan struct {
	Name       string `json:"name"`
	Collective string `json:"collective"`
	// File, Ranks and InPlace are absent for a built-in plan, which is made to order.
	File    string `json:"file,omitzero"`
	Ranks   int    `json:"ranks,omitzero"`
	InPlace *bool  `json:"inPlace,omitzero"`
	// The size range is absent where the plan sets none.
	MinSizeBytes int64             `json:"minSizeBytes,omitzero"`
	MaxSizeBytes int64             `json:"maxSizeBytes,omitzero"`
	Tags         map[string]uint64 `json:"tags"`
	Summary      string            `json:"summary,omitzero"`
}

// PlanList is the results of kind PlanList.
type PlanList []ListedPlan

func (PlanList) kind() string { return "PlanList" }

func (list PlanList) table(wide bool) table {
	return tableOf(list, wide, []column[ListedPlan]{
		{"NAME", 0, func(p ListedPlan) string { return p.Name }},
		{"COLLECTIVE", 0, func(p ListedPlan) string { return p.Collective }},
		{"RANKS", numeric | optional, func(p ListedPlan) string { return count(p.Ranks) }},
		{"IN-PLACE", optional, func(p ListedPlan) string { return maybe(p.InPlace, strconv.FormatBool) }},
		{"SIZES", optional, func(p ListedPlan) string { return sizeRange(p.MinSizeBytes, p.MaxSizeBytes) }},
		{"TAGS", wideOnly, ListedPlan.tags},
		{"FILE", optional, func(p ListedPlan) string { return p.File }},
		{"SUMMARY", optional, func(p ListedPlan) string { return p.Summary }},
	})
}

func (p ListedPlan) tags() string {
	var tags []string
	for _, name := range slices.Sorted(maps.Keys(p.Tags)) {
		tags = append(tags, fmt.Sprintf("%s=%d", name, p.Tags[name]))
	}
	return strings.Join(tags, ",")
}

func sizeRange(from, to int64) string {
	switch {
	case from == 0 && to == 0:
		return ""
	case to == 0:
		return FormatSize(from) + ".."
	case from == to:
		return FormatSize(from)
	}
	return FormatSize(from) + ".." + FormatSize(to)
}
