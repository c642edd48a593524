package slow

import (
	"sync"
	"time"

	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/proxy/client"
	"github.com/respguard/respguard/rules"
)

// reporter makes hits of stalls. The nodes' goroutines share it.
type reporter struct {
	mu    sync.Mutex
	judge *rules.Judge
	tap   *hits.Tap
}

func (r *reporter) report(s *stall, shard string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	hit := hits.Hit{Action: hits.Observed, Command: s.spec.Name, DB: s.db, Shard: shard, Duration: s.duration}
	var f rules.Finding
	var ok bool
	// Only a command that a client has sent through this proxy can be refused the next time.
	switch c := s.call; {
	case c == nil:
		hit.Client = hits.Client{Addr: s.entry.addr, Name: client.Shorten(s.entry.name), Origin: hits.External}
		hit.Ended = time.Unix(s.entry.unixTime, 0)
		f, ok = r.judge.DescribeSlow(s.spec, s.args)
		if s.entry.hasShortenedScript() {
			f.Key = nil // the start of a script does not give its SHA
		}
	case s.entry == nil:
		hit.Client = c.client
		f, ok = r.judge.DescribeSlow(s.spec, nil)
		f.Key = s.firstKey
	case c.byProxy && s.spec != c.standsIn:
		hit.Client = c.client
		hit.Client.Origin = hits.Probe
		f, ok = r.judge.DescribeSlow(s.spec, s.args)
	default:
		hit.Client = c.client
		f, ok = r.judge.InspectSlow(s.spec, s.args, &rules.Client{User: c.client.User, Name: c.fullName, Addr: c.ip, DB: s.db}, time.Now())
	}
	if ok {
		hit.Rule, hit.Key, hit.Subject, hit.ScriptKey, hit.Type = f.Rule, f.Key, f.Subject, f.ScriptKey, f.Type
		r.tap.Record(&hit)
	}
}
