package rules_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/rules"
)

var hugeReply = resp.Shape{Type: '*', Elements: 6, Bytes: 5 << 20}

func describe(findings []rules.Finding) string {
	var parts []string
	for _, f := range findings {
		parts = append(parts, fmt.Sprintf("%s %s %d%s", f.Key, f.Type, f.Elements, map[bool]string{true: " json"}[f.JSON]))
	}
	return strings.Join(parts, ", ")
}

// deliver runs a command and inspects its reply as the proxy does.
func (s *stage) deliver(line string) string {
	args, scanner := words(line), resp.ReplyScanner{}
	scanner.ReadIntegers = command.Lookup(args).Flags.Has(command.ReplyIsLength)
	scanner.Big.StringBytes, scanner.Big.Elements, scanner.Big.TotalBytes = s.guard.Policy().BigReply()
	if scanner.Scan(s.do(line).Raw, 1); !scanner.Notable {
		return ""
	}
	return describe(s.judge.InspectReply(command.Lookup(args), args, &scanner.Shape, &s.client, s.now))
}

func TestRepliesShowBigKeys(t *testing.T) {
	s := newStage(t)
	s.fillAll()
	s.do("SET big x*10241", "SET small x*10240", "HSET ht fat x*20000")
	script := "return(redis.call('GET','big'))"
	sha := string(s.do("SCRIPT LOAD " + script).Text)
	for _, protocol := range []int{2, 3} {
		s.do(fmt.Sprint("HELLO ", protocol))
		s.client.Protocol = protocol
		for line, want := range map[string]string{
			"GET big": "big string 0", "GET small": "", "MGET small big none big": "big string 0, big string 0",
			"HGET ht fat": "ht hash 0", "HGETALL h": "", "HGETALL h1": "h1 hash 201", "HMGET ht" + each(500, "f#"): "",
			"ZRANGE z 0 -1 WITHSCORES": "", "ZRANGE z1 0 -1 WITHSCORES": "z1 zset 201", "HSCAN h 0 COUNT 200": "",
			"EVAL " + script + " 0": sha + "  0", "EVALSHA " + sha + " 0": sha + "  0", "ECHO x*20000": "", "DUMP big": "",
			"XREAD STREAMS xt xb 0 0": map[int]string{2: "xb stream 0", 3: "xb stream 1000"}[protocol], "XREAD COUNT 200 STREAMS xb 0": "",
		} {
			if got := s.deliver(line); got != want {
				t.Errorf("RESP%d %.40s: %q, want %q", protocol, line, got, want)
			}
		}
	}
}

func TestAReadIsLoggedOnce(t *testing.T) {
	s := newStage(t, func(c *config.Config) { c.Mode = config.Observe })
	s.fill("h", 1000)
	if v := s.evaluate("HGETALL h"); !v.Observe || s.deliver("HGETALL h") != "" {
		t.Error("the reply was logged as well as the verdict")
	}
	if s.deliver("HGETALL h") == "" {
		t.Error("a reply with no verdict before it was not logged")
	}
}

func TestReadWithAnOversizedReplyIsRefused(t *testing.T) {
	s := newStage(t)
	for _, read := range []string{"LRANGE l 0 49", "LRANGE l 0 9"} { // the whole list, and part of it
		for name, lift := range map[string]func(){
			"a minute":        func() { s.now = s.now.Add(time.Minute) },
			"a write":         func() { s.pipeline("LSET l 0 x") },
			"another length":  func() { s.do("RPOP l") },
			"a pipelined one": func() { s.pipeline("LSET l 0 x", read) },
		} {
			s.do("DEL l", "RPUSH l"+each(12, "x*120000"))
			s.expect("pass " + read)
			if s.deliver(read) == "" {
				t.Fatalf("%s: the reply went unnoticed", read)
			}
			s.expect("refuse "+read, "refuse "+read, "pass LRANGE l 0 1")
			lift()
			if v := s.evaluate(read); v.Action != rules.Pass {
				t.Errorf("%s: still refused after %s", read, name)
			}
		}
	}
}

func TestUnderestimateOfACompressedList(t *testing.T) {
	s := newStage(t)
	s.do("CONFIG SET list-compress-depth 1", "RPUSH l"+each(150, "x*8000"))
	for _, read := range []string{"LRANGE l 0 -1", "LRANGE l 1 -2"} {
		s.expect("pass " + read)
		s.deliver(read)
		if s.evaluate(read).Action == rules.Pass { // a part of the list does not tell its length
			s.deliver(read)
		}
		s.expect("refuse " + read)
	}
	s.configure(exempt(config.Exemption{Key: "l", MaxBytes: 2 * config.MiB}))
	s.expect("pass LRANGE l 0 -1")
}

func TestBigValues(t *testing.T) {
	cfg := testConfig(exempt(config.Exemption{Rule: "big_value", Key: "blob:*", MaxBytes: 200_000}))
	cfg.Rules.BigValue = config.Rule{Action: config.Block, MaxBytes: 100_000}
	cfg.Rules.BigWrite.Action = config.Off
	policy, client, now := compile(t, cfg), &rules.Client{}, time.Now()
	judge := rules.NewGuard(policy).NewJudge()
	for line, want := range map[string]string{
		"SET k x*10240": "pass ", "SET k x*10241": "pass k string 0", "SETEX k 5 {*20000": "pass k string 0 json",
		"SET k x*100000": "pass k string 0", "SET k x*100000 EX 5": "pass k string 0", "SET k x*100001": "refuse k string 0",
		"SET blob:1 x*200000": "pass blob:1 string 0", "SET blob:1 x*200001": "refuse blob:1 string 0",
		"MSET a 1 b x*20000 c [*20000": "pass b string 0, c string 0 json", "MSET" + each(50, "k x*2100"): "refuse k string 0",
		"HSET h f x*20000": "pass h hash 0", "HSET h" + each(200, "f# x*100"): "pass ", "HSET h" + each(201, "f# v"): "pass h hash 201",
		"ZADD z NX CH" + each(201, "1 m#"): "pass z zset 201", "RPUSH l" + each(20_000, "x"): "refuse l list 20000",
		"XADD x * f x*200000": "refuse x stream 0", "RESTORE k 0 x*200000": "refuse k  0",
		"HDEL h" + each(20_000, "f#"): "pass ", "PUBLISH c x*200000": "pass ", "GET x*200000": "pass ", "SETEX k x*200000": "pass ",
	} {
		args := words(line)
		spec, size := command.Lookup(args), int64(len(resp.AppendCommand(nil, args...)))
		whole := *judge.InspectRequest(spec, args, size, int64(len(args)), client, now)
		if got := whole.Action.String() + " " + describe(whole.Findings); got != want {
			t.Errorf("%.40s: %q, want %q", line, got, want)
		}
		if len(whole.Findings) > 0 && size <= int64(policy.BigRequestBytes()) {
			t.Errorf("%.40s: too short to be inspected", line)
		}
		if strings.HasSuffix(line, "EX 5") {
			size -= int64(len("$2\r\nEX\r\n$1\r\n5\r\n")) // not declared yet
		}
		head := args[:min(len(args)-1, 2)]
		if v := judge.InspectRequest(spec, head, size, int64(len(args)), client, now); v.Action != whole.Action {
			t.Errorf("%.40s: %v from its head, %v from the whole", line, v.Action, whole.Action)
		}
		if refusal, _ := judge.InspectHead(spec, head, size, int64(len(args)), client, now); (refusal != nil) != (whole.Action == rules.Refuse) {
			t.Errorf("%.40s: %v, but InspectHead says %v", line, whole.Action, refusal)
		}
	}
}

func TestPaddingIsAWriteToo(t *testing.T) {
	s := newStage(t)
	s.expect("pass SETRANGE k 500000000 x")
	s.configure(func(c *config.Config) { c.Rules.BigValue.Action = config.Block })
	s.do("SETRANGE long 2000000 x")
	s.expect("refuse SETRANGE k 500000000 x", "refuse SETBIT k 4000000000 1", "pass SETBIT k 8000000 1", "pass SETRANGE long 2500000 x",
		"refuse BITFIELD k GET u8 0 SET u8 #400000000 1", "refuse BITFIELD k INCRBY i5 4000000000 1", "pass BITFIELD k GET u8 #400000000 SET u8 #9 1")
}
