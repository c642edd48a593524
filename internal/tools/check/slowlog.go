package check

import (
	"strconv"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/resp"
)

const (
	slowlogThreshold = "slowlog-log-slower-than"
	slowlogLength    = "slowlog-max-len"
	// With fewer entries, a short burst of slow commands pushes the first ones out before the proxy reads them.
	leastSlowlogLength   = 32
	defaultSlowlogLength = 128
	// Below this threshold, ordinary commands do the same.
	leastSlowlogThreshold   = 100 * time.Microsecond
	defaultSlowlogThreshold = 10 * time.Millisecond
)

// slowlog reports whether the rule slow can learn from this server which commands were slow.
func (r *Report) slowlog(f *facts, cfg *config.Config) {
	rule := cfg.Rules.Slow
	if rule.Action == config.Off {
		return
	}
	const blind = "rule slow reports nothing"
	before := len(r.Findings)
	switch kind := resp.KindOf(f.slowlogErr); {
	case kind.Denied():
		r.add(Warn, "slowlog", "user %s may not run SLOWLOG GET: %s", ownUser(cfg), blind).Fix = grantCommand(ownUser(cfg), []string{"SLOWLOG GET"})
	case kind == resp.UnknownCommand:
		r.add(Warn, "slowlog", "the server lacks SLOWLOG: %s", blind).Fix = "remove its rename-command line from redis.conf, or set rules.slow.action to off"
	case kind != resp.NoError:
		r.add(Warn, "slowlog", "SLOWLOG GET fails, so %s: %v", blind, f.slowlogErr)
	}

	setThreshold := configSet(slowlogThreshold, strconv.FormatInt(min(rule.MaxTime, defaultSlowlogThreshold).Microseconds(), 10))
	if f.settings[slowlogThreshold] == "" {
		r.add(Note, "slowlog", "its settings were not checked, since CONFIG GET is not available to this login").
			Fix = "keep " + slowlogThreshold + " at or below " + strconv.FormatInt(rule.MaxTime.Microseconds(), 10) + ", and " + slowlogLength + " at 128 or more"
		return
	}
	switch micros := f.settings.number(slowlogThreshold); {
	case micros < 0:
		r.add(Warn, "slowlog", "%s is %d, which turns SLOWLOG off: %s", slowlogThreshold, micros, blind).Fix = setThreshold
	case micros > rule.MaxTime.Microseconds():
		r.add(Warn, "slowlog", "%s is %d microseconds, above rules.slow.max_time (%v): rule slow misses the commands in between",
			slowlogThreshold, micros, rule.MaxTime).Fix = setThreshold
	case micros < leastSlowlogThreshold.Microseconds():
		r.add(Warn, "slowlog", "%s is %d microseconds: ordinary commands push the slow ones out before the proxy reads them", slowlogThreshold, micros).Fix = setThreshold
	}
	setLength := configSet(slowlogLength, strconv.Itoa(defaultSlowlogLength))
	switch length := f.settings.number(slowlogLength); {
	case f.settings[slowlogLength] == "":
	case length == 0:
		r.add(Warn, "slowlog", "%s is 0, so SLOWLOG keeps nothing: %s", slowlogLength, blind).Fix = setLength
	case length < leastSlowlogLength:
		r.add(Warn, "slowlog", "%s is %d: in a burst of slow commands, rule slow misses the first ones", slowlogLength, length).Fix = setLength
	}
	if len(r.Findings) == before {
		r.add(OK, "slowlog", "SLOWLOG records each command that takes more than %v, and user %s may read it", rule.MaxTime, ownUser(cfg))
	}
}
