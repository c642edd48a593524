package rules_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/rules"
)

func manyExemptions(c *config.Config) {
	for i := range 1000 {
		c.Exemptions = append(c.Exemptions, []config.Exemption{
			{Key: fmt.Sprintf("app%d:*", i)}, {Key: fmt.Sprintf("*:feed%d", i)}, {User: fmt.Sprint("user", i)}, {ClientName: fmt.Sprintf("job%d-*", i)},
		}[i%4])
	}
}

const pipelineDepth = 16

// coldReads returns a function that judges one pipeline of HGETALLs on small keys that are not remembered.
func coldReads(tb testing.TB, cfg *config.Config) func() {
	judge, client, now := rules.NewGuard(compile(tb, cfg)).NewJudge(), &rules.Client{Denials: &rules.Denials{}}, time.Now()
	args, answer := words("HGETALL app:cart:00000000"), rules.Answer{Reply: []byte(":184\r\n")}
	spec, serial := command.Lookup(args), uint32(0)
	return func() {
		judge.Passes(spec, args, client, now)
		r := judge.Begin(client, nil, now)
		for range pipelineDepth {
			serial++
			args[1][9], args[1][10], args[1][11] = byte(serial), byte(serial>>8), byte(serial>>16)
			r.Add(spec, args)
		}
		answered := 0
		for probes := r.Probes(); len(probes) > 0; probes = r.Probes() {
			for i := range probes {
				r.Answer(i, answer)
				answered++
			}
		}
		for v := r.Next(); v != nil; v = r.Next() {
			if v.Action != rules.Pass || answered != pipelineDepth {
				tb.Fatalf("%v after %d probes", v.Action, answered)
			}
		}
		r.Release()
	}
}

func TestColdReadsAllocateNothing(t *testing.T) {
	if n := testing.AllocsPerRun(100, coldReads(t, testConfig(manyExemptions))); n != 0 {
		t.Errorf("%v allocations for each pipeline", n)
	}
}

func BenchmarkColdRead(b *testing.B) {
	for name, cfg := range map[string]*config.Config{"plain": testConfig(), "1000 exemptions": testConfig(manyExemptions)} {
		b.Run(name, func(b *testing.B) {
			pipeline := coldReads(b, cfg)
			b.ReportAllocs()
			b.ResetTimer()
			for i := 0; i < b.N; i += pipelineDepth {
				pipeline()
			}
		})
	}
}

func BenchmarkClears(b *testing.B) {
	judge, client, now := rules.NewGuard(compile(b, testConfig(manyExemptions))).NewJudge(), &rules.Client{}, time.Now()
	judge.Explain(words("HGETALL remembered"), client, now, func(rules.Probe) rules.Answer { return rules.Answer{Reply: []byte(":184\r\n")} })
	for _, line := range []string{"LRANGE k 0 49", "HGETALL remembered", "HGETALL app500:exempt"} {
		b.Run(line, func(b *testing.B) {
			args := words(line)
			spec := command.Lookup(args)
			for b.Loop() {
				if !judge.Passes(spec, args, client, now) {
					b.Fatal("not cleared")
				}
			}
		})
	}
}

func BenchmarkWrote(b *testing.B) {
	judge, args, now := rules.NewGuard(compile(b, testConfig())).NewJudge(), words("HSET app:cart:1 f v"), time.Now()
	spec := command.Lookup(args)
	for b.Loop() {
		judge.Wrote(spec, args, 0, now)
	}
}

// BenchmarkLongRun shows that the time for each command does not grow with the run.
func BenchmarkLongRun(b *testing.B) {
	for _, n := range []int{100, 100_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			judge, now := rules.NewGuard(compile(b, testConfig())).NewJudge(), time.Now()
			var run [][][]byte
			for i := range n / 2 {
				run = append(run, words(fmt.Sprintf("HSET k%d f v", i)), words(fmt.Sprintf("HGETALL k%d", i)))
			}
			b.ResetTimer()
			for i := 0; i < b.N; i += n {
				r := judge.Begin(&rules.Client{}, &rules.Transaction{}, now)
				for _, args := range run {
					r.Add(command.Lookup(args), args)
				}
				r.Run(func(rules.Probe) rules.Answer { return rules.Answer{Reply: []byte(":184\r\n")} })
				r.Release()
			}
		})
	}
}
