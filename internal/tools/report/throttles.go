package report

import (
	"io"
	"strings"
)

// WriteThrottles prints, as a config file, a throttle for each of the heaviest keys and clients.
func (r *Report) WriteThrottles(w io.Writer) error {
	var out strings.Builder
	if len(r.throttles) == 0 {
		out.WriteString("# No key or client stands out.\nthrottles: []\n")
	} else {
		out.WriteString("# Each of these would halve what one key or client takes of a proxy.\n# Keep only those that you need, and set their rates.\nthrottles:\n")
	}
	for _, t := range r.throttles {
		out.WriteString(t.YAML)
	}
	_, err := io.WriteString(w, out.String())
	return err
}
