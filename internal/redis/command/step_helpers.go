package command

import "strings"

// StepHelpers names the commands that the proxy runs as the client's user to do this one in steps.
func (s *Spec) StepHelpers() []string {
	snapshot := []string{"WATCH", "MULTI", "EXEC"}
	switch s.Paging.By {
	case NotPaged:
		return nil
	case ByCursor:
		return []string{s.Paging.Command}
	case ByOperands:
		return snapshot
	case ByRange:
	}

	helpers := []string{s.Type.LengthCommand()}
	byScore, byName := strings.HasSuffix(s.Name, "BYSCORE"), strings.HasSuffix(s.Name, "BYLEX")
	if byScore {
		helpers = append(helpers, "ZCOUNT")
	} else if byName {
		helpers = append(helpers, "ZLEXCOUNT")
	}
	switch {
	case s.Flags.Has(Write) && (byScore || byName):
		helpers = append(helpers, "ZREMRANGEBYRANK") // in a script, or failing that in a transaction
	case s.Flags.Has(Write):
		return helpers
	case s.Type == String:
		helpers = append(helpers, "GETRANGE")
	case s.Type == SortedSet:
		helpers = append(helpers, "ZRANGE")
	}
	return append(helpers, snapshot...)
}
