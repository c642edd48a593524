package rules_test

import (
	"strings"
	"testing"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/script"
	"github.com/respguard/respguard/rules"
)

// call gives the Guard a script, and returns the start of an EVALSHA of it.
func (s *stage) call(text string) string {
	parsed := script.Parse([]byte(text))
	s.guard.Scripts().Add(parsed)
	s.conn.Do("SCRIPT", "LOAD", text)
	return "EVALSHA " + parsed.ID.String()
}

func TestScriptsAreJudgedByTheirCalls(t *testing.T) {
	s := newStage(t)
	s.fillAll()
	read := s.call("local k = KEYS[1] return #redis.call('HGETALL', k)")
	ranged := s.call("redis.call('GET', 'x') return redis.call('LRANGE', KEYS[1], 0, ARGV[1])")
	keys, scan := s.call("return redis.call('KEYS', ARGV[1])"), s.call("return redis.call('SCAN', 0, 'COUNT', ARGV[1])")
	del, flush := s.call("return redis.call('DEL', KEYS[1])"), s.call("return redis.call('FLUSHDB')")
	clearCache := s.call("for _, k in ipairs(redis.call('KEYS', ARGV[1])) do redis.call('DEL', k) end")
	both := s.call("redis.call('HSET', KEYS[1], 'f', 'v') return redis.call('HGETALL', KEYS[1])")
	trimmed := s.call("redis.call('LTRIM', KEYS[1], 0, 900) return redis.call('LRANGE', KEYS[1], 0, -1)")
	unsure := s.call("if ARGV[1] then return redis.call('HGETALL', KEYS[1]) end")

	for action, write := range map[config.Action]string{config.Log: "log ", config.Block: "refuse ", config.Gradual: "refuse ", config.Off: "pass "} {
		s.configure(bigWrite(action), func(c *config.Config) { c.Rules.BigRead.Action = config.Paginate })
		s.expect(
			"refuse "+read+" 1 hb", "pass "+read+" 1 h", "pass "+read+" 0", "refuse "+ranged+" 1 lb -1", "pass "+ranged+" 1 lb 99",
			"refuse "+keys+" 0 a*", "refuse "+scan+" 0 999", "pass "+scan+" 0 10",
			write+del+" 1 hb", "pass "+del+" 1 h", write+clearCache+" 0 a*", write+both+" 1 hb", write+flush+" 0",
			"pass "+trimmed+" 1 lb", "pass "+unsure+" 1 hb x", "pass EVALSHA a*40 1 hb",
		)
	}
	s.configure()
	v := s.evaluate(read + " 1 hb")
	if !strings.HasPrefix(v.Refusal, "BIGKEY EVALSHA calls HGETALL, which would take more than 200 elements (rule big_read)") ||
		string(v.Findings[0].Key) != "hb" || v.Findings[0].Elements != 1000 {
		t.Errorf("%+v", v)
	}
	s.expectProbes(unsure + " 1 hb x")
	s.expectProbes(ranged + " 1 lb 99")

	s.do("SETRANGE big 2000000 x")
	get := s.call("return redis.call('GET', KEYS[1])") + " 1 big"
	s.expectProbes(get)
	s.deliver(get)
	s.expect("refuse " + get)

	s.configure(exempt(config.Exemption{Command: "HGETALL", Key: "hb"}, config.Exemption{Command: "EVALSHA", Key: "lb"}, config.Exemption{Key: "a*"}))
	s.expect("pass "+read+" 1 hb", "refuse "+read+" 1 h1", "pass "+ranged+" 1 lb -1", "refuse LRANGE lb 0 -1", "pass "+keys+" 0 ab*", "refuse "+keys+" 0 *")
	s.configure(func(c *config.Config) { c.Mode = config.Observe })
	if v := s.evaluate(read + " 1 hb"); v.Action != rules.Refuse || !v.Observe {
		t.Errorf("in observe mode: %+v", v)
	}
}

func TestScriptsInAPipeline(t *testing.T) {
	s := newStage(t)
	s.fillAll()
	two := s.call("return {redis.call('SMEMBERS', KEYS[1]), redis.call('SMEMBERS', KEYS[2])}")
	var got []string
	for _, v := range s.pipeline(two+" 2 st s", "HGETALL hb", two+" 2 st sb", "SADD s more", two+" 2 st s", "DEL sb", two+" 2 sb st", "HGETALL h") {
		got = append(got, summary(&v))
	}
	if want := "pass refuse refuse pass refuse rewrite pass pass"; strings.Join(got, " ") != want {
		t.Errorf("%s, want %s", got, want)
	}
}
