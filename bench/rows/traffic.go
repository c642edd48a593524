package rows

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/bench/load"
	"github.com/respguard/respguard/internal/redis/resp"
)

// operation is a command, or a few that belong together, on one key of a dataset.
type operation struct {
	describe string
	data     Dataset
	// commands is how many it sends, if more than one.
	commands int
	// keys is how many it reads, if more than one.
	keys  int
	resp3 bool
	// add appends the operation on key i, and its reply.
	add func(e *load.Exchange, prefix string, i int)
}

func ask(e *load.Exchange, words ...string) { e.Send = append(e.Send, resp.Command(words...)...) }

func wantRaw(e *load.Exchange, reply string) { e.Want = append(e.Want, reply...) }

func wantBulks(e *load.Exchange, words ...string) {
	for _, word := range words {
		e.Want = redcon.AppendBulkString(e.Want, word)
	}
}

func wantArray(e *load.Exchange, words ...string) {
	e.Want = redcon.AppendArray(e.Want, len(words))
	wantBulks(e, words...)
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(int64(n)) + " " + noun
}

func (d Dataset) describe() string {
	switch {
	case d.kind == stringKind && d.size%1000 == 0:
		return count(d.keys, "key") + " of " + humanize.Bytes(uint64(d.size))
	case d.kind == stringKind:
		return count(d.keys, "key") + " of " + humanize.IBytesN(uint64(d.size), 1)
	}
	return count(d.keys, "key") + " of " + count(d.size, "element")
}

func get(d Dataset) operation {
	return operation{describe: "GET", data: d, add: func(e *load.Exchange, prefix string, i int) {
		ask(e, "GET", d.key(prefix, i))
		wantBulks(e, d.value(i))
	}}
}

// set writes what is there already, so the data can serve the next row.
func set(d Dataset) operation {
	return operation{describe: "SET", data: d, add: func(e *load.Exchange, prefix string, i int) {
		ask(e, "SET", d.key(prefix, i), d.value(i))
		wantRaw(e, load.OK)
	}}
}

func mget(d Dataset, keys int) operation {
	return operation{describe: fmt.Sprintf("MGET of %d", keys), data: d, keys: keys, add: func(e *load.Exchange, prefix string, i int) {
		words, values := []string{"MGET"}, []string{}
		for n := range keys {
			k := (i + n*(d.keys/keys)) % d.keys
			words, values = append(words, d.key(prefix, k)), append(values, d.value(k))
		}
		ask(e, words...)
		wantArray(e, values...)
	}}
}

// readWhole reads a collection with no bound in the arguments, which a guard must probe.
func readWhole(d Dataset, command string, args ...string) operation {
	return operation{describe: strings.Join(append([]string{command}, args...), " "), data: d, add: func(e *load.Exchange, prefix string, i int) {
		ask(e, append([]string{command, d.key(prefix, i)}, args...)...)
		wantArray(e, d.elements(i, 0, d.size)...)
	}}
}

func lrange(d Dataset, elements int) operation {
	last := strconv.Itoa(elements - 1)
	return operation{describe: "LRANGE 0 " + last, data: d, add: func(e *load.Exchange, prefix string, i int) {
		ask(e, "LRANGE", d.key(prefix, i), "0", last)
		wantArray(e, d.elements(i, 0, elements)...)
	}}
}

func hgetallRESP3(d Dataset) operation {
	return inRESP3(operation{describe: "HGETALL", data: d, add: func(e *load.Exchange, prefix string, i int) {
		ask(e, "HGETALL", d.key(prefix, i))
		wantRaw(e, fmt.Sprintf("%%%d\r\n", d.size))
		wantBulks(e, d.elements(i, 0, d.size)...)
	}})
}

func inRESP3(op operation) operation {
	op.describe, op.resp3 = op.describe+" in RESP3", true
	return op
}

// hset rewrites one field. It may grow a collection, so the guards remember it.
func hset(d Dataset) operation {
	return operation{describe: "HSET", data: d, add: func(e *load.Exchange, prefix string, i int) {
		ask(e, append([]string{"HSET", d.key(prefix, i)}, d.elements(i, 0, 1)...)...)
		wantRaw(e, ":0\r\n")
	}}
}

func transaction(d Dataset) operation {
	return operation{describe: "MULTI, SET, GET, EXEC", data: d, commands: 4, add: func(e *load.Exchange, prefix string, i int) {
		ask(e, "MULTI")
		ask(e, "SET", d.key(prefix, i), d.value(i))
		ask(e, "GET", d.key(prefix, i))
		ask(e, "EXEC")
		wantRaw(e, load.OK+"+QUEUED\r\n+QUEUED\r\n*2\r\n"+load.OK)
		wantBulks(e, d.value(i))
	}}
}

func eval(d Dataset) operation {
	return operation{describe: "EVAL of a GET", data: d, add: func(e *load.Exchange, prefix string, i int) {
		ask(e, "EVAL", "return redis.call('GET', KEYS[1])", "1", d.key(prefix, i))
		wantBulks(e, d.value(i))
	}}
}

func shape(clients, pipeline int) string {
	if pipeline == 1 {
		return count(clients, "client") + ", no pipeline"
	}
	return count(clients, "client") + ", pipeline " + humanize.Comma(int64(pipeline))
}

// closed visits the keys in one shuffled order, the same in every run.
func (op operation) closed(prefix string, clients, pipeline int) *load.Closed {
	order := rand.New(rand.NewPCG(1, 2)).Perm(op.data.keys / max(op.keys, 1))
	turns := make([]load.Turn, (len(order)+pipeline-1)/pipeline)
	for t := range turns {
		turns[t] = make(load.Turn, 1)
		for n := range pipeline {
			op.add(&turns[t][0], prefix, order[(t*pipeline+n)%len(order)])
		}
	}
	return &load.Closed{Clients: clients, Operations: pipeline * max(op.commands, 1), Shared: turns, RESP3: op.resp3}
}

// by is the operation, repeated by clients that each wait for their pipeline's replies.
func (op operation) by(clients, pipeline int) Traffic {
	return Traffic{
		Describe: fmt.Sprintf("%s, %s, %s", op.describe, shape(clients, pipeline), op.data.describe()),
		Data:     []Dataset{op.data}, Conns: clients, PayloadBytes: op.first("").Bytes(),
		Build: func(prefix string) load.Workload { return op.closed(prefix, clients, pipeline) },
	}
}

// churn counts one operation for each connection.
func churn(steps string, d Dataset, clients int) Traffic {
	return Traffic{
		Describe: fmt.Sprintf("%s as one operation, %s", steps, count(clients, "client")),
		Data:     []Dataset{d}, Conns: clients,
		Build: func(prefix string) load.Workload {
			w := get(d).closed(prefix, clients, 1)
			w.Redial = true
			return w
		},
	}
}

func idle(d Dataset, clients int) Traffic {
	return Traffic{
		Describe: count(clients, "client") + " that sent one GET and then nothing",
		Data:     []Dataset{d}, Conns: clients,
		Build: func(prefix string) load.Workload { return &load.Idle{Closed: *get(d).closed(prefix, clients, 1)} },
	}
}

// scripted is clients with keys of their own.
func scripted(describe string, scratch Dataset, w load.Closed, script func(prefix string, client int) load.Script) Traffic {
	return Traffic{
		Describe: describe, Data: []Dataset{scratch}, Conns: w.Clients * max(w.Conns, 1),
		Build: func(prefix string) load.Workload {
			built := w
			for client := range w.Clients {
				built.Scripts = append(built.Scripts, script(prefix, client))
			}
			return &built
		},
	}
}

// setThenDelete writes keys in one round trip and deletes them in the next, so each DEL finds a cold key.
func setThenDelete(clients, pipeline int) Traffic {
	d := Dataset{scratchKind, 100_000, smallValue}
	each := d.keys / clients
	return scripted("SET and then DEL, "+shape(clients, pipeline)+", "+count(d.keys, "key"), d,
		load.Closed{Clients: clients, Operations: 2 * pipeline},
		func(prefix string, client int) (script load.Script) {
			for first := client * each; first+pipeline <= (client+1)*each; first += pipeline {
				turn := make(load.Turn, 2)
				for i := first; i < first+pipeline; i++ {
					set(d).add(&turn[0], prefix, i)
					ask(&turn[1], "DEL", d.key(prefix, i))
					wantRaw(&turn[1], ":1\r\n")
				}
				script.Turns = append(script.Turns, turn)
			}
			return script
		})
}

// fanOut counts one operation for each message delivered.
func fanOut(channels, subscribers, pipeline int) Traffic {
	d := Dataset{scratchKind, channels, smallValue}
	describe := fmt.Sprintf("PUBLISH to %s, %s, per message delivered", count(subscribers, "subscriber"), shape(channels, pipeline))
	return scripted(describe, d, load.Closed{Clients: channels, Conns: 1 + subscribers, Operations: subscribers * pipeline},
		func(prefix string, client int) (script load.Script) {
			channel := d.key(prefix, client)
			var publish, subscribe, receive load.Exchange
			ask(&subscribe, "SUBSCRIBE", channel)
			wantRaw(&subscribe, "*3\r\n")
			wantBulks(&subscribe, "subscribe", channel)
			wantRaw(&subscribe, ":1\r\n")
			for n := range pipeline {
				ask(&publish, "PUBLISH", channel, d.value(n))
				publish.Want = redcon.AppendInt(publish.Want, int64(subscribers))
				wantArray(&receive, "message", channel, d.value(n))
			}
			turn := load.Turn{publish}
			for conn := 1; conn <= subscribers; conn++ {
				subscribe.Conn, receive.Conn = conn, conn
				script.Opening, turn = append(script.Opening, subscribe), append(turn, receive)
			}
			script.Turns = []load.Turn{turn}
			return script
		})
}

// blockingPops gives each producer two consumers and feeds them in turn, so
// that each BLPOP has had a round trip to block before its element comes.
func blockingPops(producers int) Traffic {
	const consumers = 2
	d := Dataset{scratchKind, producers * consumers, smallValue}
	describe := fmt.Sprintf("LPUSH by %s to %s waiting in BLPOP", count(producers, "client"), count(producers*consumers, "client"))
	return scripted(describe, d, load.Closed{Clients: producers, Conns: 1 + consumers, Operations: 2},
		func(prefix string, client int) (script load.Script) {
			for n := range consumers {
				i := client*consumers + n
				push, wait, receive := load.Exchange{}, load.Exchange{Conn: 1 + n}, load.Exchange{Conn: 1 + n}
				ask(&push, "LPUSH", d.key(prefix, i), d.value(i))
				wantRaw(&push, ":1\r\n")
				ask(&wait, "BLPOP", d.key(prefix, i), "0")
				wantArray(&receive, d.key(prefix, i), d.value(i))
				// A run that failed may have left an element behind.
				var empty load.Exchange
				set(d).add(&empty, prefix, i)
				ask(&empty, "DEL", d.key(prefix, i))
				wantRaw(&empty, ":1\r\n")
				script.Opening = append(script.Opening, empty, wait)
				script.Turns = append(script.Turns, load.Turn{push, receive, wait})
			}
			return script
		})
}

// beside is paced GETs while other clients repeat a costly command. It completes w.
func beside(describe string, big Dataset, w load.Bystander, costly func(prefix string) []string) Traffic {
	return besideOthers(describe, big, w, func(w *load.Bystander, prefix string) { w.Costly = resp.Command(costly(prefix)...) })
}

// besideOthers leaves it to setCostly to say what the other clients send.
func besideOthers(describe string, big Dataset, w load.Bystander, setCostly func(w *load.Bystander, prefix string)) Traffic {
	w.PerSecond = 500
	one := Dataset{stringKind, 1, smallValue}
	others := "another client loops"
	if w.Offenders > 1 {
		others = count(w.Offenders, "other client") + " loop"
	}
	return Traffic{
		Describe: fmt.Sprintf("GETs paced at %d/s and timed from when they were due, while %s %s", w.PerSecond, others, describe),
		Data:     []Dataset{big, one}, Conns: 1 + w.Offenders, PayloadBytes: int(w.Elements) * elementBytes,
		Build: func(prefix string) load.Workload {
			paced, built := get(one).first(prefix), w
			built.Request, built.Reply = paced.Send, paced.Want
			setCostly(&built, prefix)
			return &built
		},
	}
}

func besideHGETALL(d Dataset, clients int) Traffic {
	w := load.Bystander{Offenders: clients, Elements: int64(2 * d.size), MayRefuse: true}
	return beside("HGETALL on "+count(d.size, "field"), d, w, func(prefix string) []string {
		return []string{"HGETALL", d.key(prefix, 0)}
	})
}

func besideXRANGE(d Dataset, first, last, clients int) Traffic {
	describe := fmt.Sprintf("XRANGE %d %d on %s entries of %s", first, last, humanize.Comma(int64(d.size)), humanize.Bytes(entryBytes))
	w := load.Bystander{Offenders: clients, Elements: int64(last - first + 1), MayRefuse: true}
	return beside(describe, d, w, func(prefix string) []string {
		return []string{"XRANGE", d.key(prefix, 0), strconv.Itoa(first), strconv.Itoa(last)}
	})
}

// besideKEYS matches the keys whose numbers begin with digits.
func besideKEYS(d Dataset, digits string, matches int) Traffic {
	describe := fmt.Sprintf("KEYS over %s, matching %s", count(d.keys, "key"), humanize.Comma(int64(matches)))
	return beside(describe, d, load.Bystander{Offenders: 1, Elements: int64(matches)}, func(prefix string) []string {
		return []string{"KEYS", d.stem(prefix) + digits + "*"}
	})
}
