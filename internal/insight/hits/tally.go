package hits

// Label is what hits are counted by.
type Label struct {
	Rule   string `json:"rule"`
	Action Action `json:"action"`
}

// Total is the exact number of hits with one label.
type Total struct {
	Label
	Hits uint64 `json:"hits"`
}

// tally counts by label. Labels are so few that a list beats a map.
type tally []Total

func (t *tally) add(label Label, hits uint64) {
	for i := range *t {
		if (*t)[i].Label == label {
			(*t)[i].Hits += hits
			return
		}
	}
	*t = append(*t, Total{label, hits})
}
