package main

import (
	"bytes"
	"encoding/json"
	"time"

	"github.com/respguard/respguard/bench/rig"
)

// hit is a line of respguard's log. One that a reply gave rise to may have no rule.
type hit struct {
	Action     string `json:"action"`
	Rule       string `json:"rule"`
	ClientName string `json:"client_name"`
}

// hitsNaming returns the hits in log that name the client.
func hitsNaming(client string, log []byte) (hits []hit) {
	for line := range bytes.Lines(log) {
		var h hit
		// The last line may be half written.
		if json.Unmarshal(line, &h) == nil && h.Action != "" && h.ClientName == client {
			hits = append(hits, h)
		}
	}
	return hits
}

// awaitHits returns the proxy's hits that name the client, once there is one or the deadline has passed.
func awaitHits(proxy *rig.Process, client string, deadline time.Time) ([]hit, error) {
	for {
		log, err := proxy.Log()
		if hits := hitsNaming(client, log); err != nil || len(hits) > 0 || time.Now().After(deadline) {
			return hits, err
		}
		time.Sleep(pollInterval)
	}
}
