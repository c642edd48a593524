package keyspace

import "fmt"

type redirection struct {
	Ask  bool
	Slot int
	Addr string
}

func parseRedirect(line []byte, _ string) (r redirection, ok bool) {
	var kind string
	_, err := fmt.Sscan(string(line), &kind, &r.Slot, &r.Addr)
	r.Ask = kind == "-ASK"
	return r, err == nil
}
