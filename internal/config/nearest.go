package config

import (
	"strings"

	"github.com/agnivade/levenshtein"
)

// nearest returns the candidate that name is most likely a slip for, or "" if none is close.
func nearest(name string, candidates []string) string {
	best, bestDistance := "", min(2, len(name)/3)+1
	for _, candidate := range candidates {
		if len(name) > 2*len(candidate) {
			continue
		}
		if distance := levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(candidate)); distance < bestDistance {
			best, bestDistance = candidate, distance
		}
	}
	return best
}
