// Package suggest finds what a mistyped word was meant to be.
package suggest

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Among returns a clause such as `; did you mean "x"?` for the nearest choice, or "" if none is near.
func Among(word string, choices []string) string {
	best, nearest := "", min(len(word)/3+1, 3)
	for _, choice := range choices {
		if distance := levenshtein.ComputeDistance(strings.ToLower(word), choice); distance < nearest || distance == nearest && best == "" {
			best, nearest = choice, distance
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", best)
}
