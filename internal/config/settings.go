package config

import (
	"math"
	"reflect"
	"strings"
	"time"
)

// setting ties a name to one field. The file, the environment, flags and reloads all go through it.
type setting struct {
	name   string                  // its path in the file: "rules.big_read.max_bytes"
	field  any                     // a pointer to the field
	set    func(text string) error // for a list, appends one item
	isList bool
	isPath bool // a file's name: relative ones in the config file start from its directory
}

const (
	exemptionsName = "exemptions"
	throttlesName  = "throttles"
	maxThreads     = 1024
)

// settings lists every setting, bound to c's fields. The order is the same for every c.
func (c *Config) settings() []setting {
	rules := &c.Rules
	positive, positiveSize := countIn[int64](1, math.MaxInt64/2), sizeFrom(1)
	list := []setting{
		bindList("listen", &c.Listen, parseListener),
		bind("upstream", &c.Upstream, parseUpstream),
		bind("admin", &c.Admin, parseAdmin),
		bind("mode", &c.Mode, oneOf(Enforce, Observe)),
		bind("threads", &c.Threads, parseThreads),
		bind("sharing", &c.Sharing, parseBool),
		bind("merge_reads", &c.MergeReads, parseBool),
		bind("takeover", &c.Takeover, parseBool),

		bind("big.string_bytes", &c.Big.StringBytes, positiveSize),
		bind("big.elements", &c.Big.Elements, positive),

		bind("rules.keys.action", &rules.Keys.Action, oneOf(Block, Paginate, Log, Off)),
		bind("rules.big_read.action", &rules.BigRead.Action, oneOf(Block, Paginate, Log, Off)),
		bind("rules.big_read.max_elements", &rules.BigRead.MaxElements, positive),
		bind("rules.big_read.max_bytes", &rules.BigRead.MaxBytes, positiveSize),
		bind("rules.big_del.action", &rules.BigDel.Action, oneOf(Unlink, Always, Log, Off)),
		bind("rules.big_del.max_elements", &rules.BigDel.MaxElements, countIn[int64](0, math.MaxInt64/2)),
		bind("rules.big_del.max_bytes", &rules.BigDel.MaxBytes, ParseSize),
		bind("rules.big_value.action", &rules.BigValue.Action, oneOf(Block, Log, Off)),
		bind("rules.big_value.max_bytes", &rules.BigValue.MaxBytes, positiveSize),
		bind("rules.big_write.action", &rules.BigWrite.Action, oneOf(Block, Gradual, Log, Off)),
		bind("rules.big_write.max_elements", &rules.BigWrite.MaxElements, positive),
		bind("rules.big_write.max_bytes", &rules.BigWrite.MaxBytes, positiveSize),
		bind("rules.slow.action", &rules.Slow.Action, oneOf(Block, Log, Off)),
		bind("rules.slow.max_time", &rules.Slow.MaxTime, durationFrom(time.Millisecond)),
		bind("rules.denied.action", &rules.Denied.Action, oneOf(Block, Log, Off)),
		bindList("rules.denied.commands", &rules.Denied.Commands, parseCommand),
		bind("rules.paginate_max_bytes", &rules.PaginateMaxBytes, positiveSize),
		{name: exemptionsName, field: &c.Exemptions}, // only the file can set these two
		{name: throttlesName, field: &c.Throttles},

		bind("limits.max_clients", &c.Limits.MaxClients, countIn[int](1, math.MaxInt32)),
		bind("limits.client_buffer", &c.Limits.ClientBuffer, sizeFrom(KiB)),
		bind("limits.total_buffer", &c.Limits.TotalBuffer, sizeFrom(KiB)),
		bind("limits.max_bulk_bytes", &c.Limits.MaxBulkBytes, sizeFrom(KiB)),

		bind("timeouts.connect", &c.Timeouts.Connect, durationFrom(time.Millisecond)),
		bind("timeouts.hold", &c.Timeouts.Hold, durationFrom(0)),
		bind("timeouts.reply", &c.Timeouts.Reply, durationFrom(0)),
		bind("timeouts.shutdown", &c.Timeouts.Shutdown, durationFrom(0)),

		bindPath("tls.cert", &c.TLS.Cert),
		bindPath("tls.key", &c.TLS.Key),
		bindPath("tls.client_ca", &c.TLS.ClientCA),

		bind("sentinel.username", &c.Sentinel.Username, anyText),
		bind("sentinel.password", &c.Sentinel.Password, anyText),
		bind("sentinel.tls", &c.Sentinel.TLS, parseBool),
		bind("cluster.announce", &c.Cluster.Announce, parseAnnounce),

		bind("mirror.address", &c.Mirror.Address, parseMirror),
		bind("mirror.percent", &c.Mirror.Percent, parsePercent),
		bind("mirror.traffic", &c.Mirror.Traffic, oneOf(TrafficAll, TrafficReads, TrafficWrites)),
		bind("mirror.queue_bytes", &c.Mirror.QueueBytes, sizeFrom(KiB)),

		bind("admin_token", &c.AdminToken, anyText),
		bind("pprof", &c.Pprof, parseBool),
		bind("redact_keys", &c.RedactKeys, parseBool),
		bind("trust_remote_clients", &c.TrustRemoteClients, parseBool),
		bind("log.level", &c.Log.Level, oneOf("debug", "info", "warn", "error")),
		bind("log.format", &c.Log.Format, oneOf("auto", "json", "console")),
	}
	list = append(list, c.UpstreamTLS.settings("upstream_tls")...)
	list = append(list, c.Sentinel.settings("sentinel")...)
	return append(list, c.Mirror.TLS.settings("mirror.tls")...)
}

func (c *ClientTLS) settings(section string) []setting {
	return []setting{
		bindPath(section+".ca", &c.CA),
		bindPath(section+".cert", &c.Cert),
		bindPath(section+".key", &c.Key),
		bind(section+".server_name", &c.ServerName, anyText),
	}
}

func (s *Scope) settings() []setting {
	return []setting{
		bind("command", &s.Command, parseCommand),
		bind("key", &s.Key, someText),
		bind("user", &s.User, someText),
		bind("client_name", &s.ClientName, someText),
		bind("cidr", &s.CIDR, parseCIDR),
		bind("db", &s.DB, parseDB),
		bind("until", &s.Until, parseUntil),
	}
}

func (e *Exemption) settings() []setting {
	return append(e.Scope.settings(),
		bind("rule", &e.Rule, oneOf(RuleNames()...)),
		bind("max_elements", &e.MaxElements, countIn[int64](1, math.MaxInt64/2)),
		bind("max_bytes", &e.MaxBytes, sizeFrom(1)),
		bind("reason", &e.Reason, someText),
	)
}

func (t *Throttle) settings() []setting {
	return append(t.Scope.settings(),
		bind("per_second", &t.PerSecond, parseRate),
		bind("bytes_per_second", &t.BytesPerSecond, parseByteRate),
		bind("reason", &t.Reason, someText),
	)
}

// reloadable reports whether a running proxy can take a new value. Any other setting needs a restart.
func (s setting) reloadable() bool {
	switch section, _, _ := strings.Cut(s.name, "."); section {
	case "mode", "merge_reads", "big", "rules", exemptionsName, throttlesName, "limits", "timeouts", "trust_remote_clients":
		return true
	}
	return s.name == "log.level"
}

// shortName is the section that stands for the setting when given a plain value, as in
// "mirror: host:6379" and "keys: paginate". It is empty for most.
func (s setting) shortName() string {
	for _, suffix := range []string{".address", ".action"} {
		if section, ok := strings.CutSuffix(s.name, suffix); ok {
			return section
		}
	}
	return ""
}

func (s setting) value() any { return reflect.ValueOf(s.field).Elem().Interface() }

func (s setting) holds(value any) bool { return reflect.DeepEqual(s.value(), value) }

func (s setting) copyFrom(other setting) {
	reflect.ValueOf(s.field).Elem().Set(reflect.ValueOf(other.field).Elem())
}

// clear comes before set, so that a source replaces the list below it and does not add to it.
func (s setting) clear() { reflect.ValueOf(s.field).Elem().SetZero() }

func bind[T any](name string, field *T, parse func(string) (T, error)) setting {
	return setting{name: name, field: field, set: func(text string) (err error) {
		*field, err = parse(text)
		return err
	}}
}

func bindPath(name string, field *string) setting {
	s := bind(name, field, anyText)
	s.isPath = true
	return s
}

// bindList's set also takes several items with commas between, the only way to write a list in a variable.
func bindList[T any](name string, field *[]T, parse func(string) (T, error)) setting {
	return setting{name: name, field: field, isList: true, set: func(text string) error {
		for part := range strings.SplitSeq(text, ",") {
			item, err := parse(strings.TrimSpace(part))
			if err != nil {
				return err
			}
			*field = append(*field, item)
		}
		return nil
	}}
}
