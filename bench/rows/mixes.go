package rows

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/dustin/go-humanize"

	"github.com/respguard/respguard/bench/load"
)

// A mix is a few commands that applications send together. Each leaves the data
// as it found it, so that its replies are the same every time.

const (
	hourInSeconds = "3600"
	// firstShardTag hashes to a slot of a Cluster's first node.
	firstShardTag = "{b}"
)

// step is one command, and its reply as RESP.
type step struct {
	words []string
	reply string
}

func send(reply string, words ...string) step { return step{words, reply} }

func integer(n int) string { return ":" + strconv.Itoa(n) + "\r\n" }

func bulk(word string) string {
	var e load.Exchange
	wantBulks(&e, word)
	return string(e.Want)
}

func array(words ...string) string {
	var e load.Exchange
	wantArray(&e, words...)
	return string(e.Want)
}

// atomically puts the steps between MULTI and EXEC.
func atomically(steps ...step) []step {
	all, results := []step{send(load.OK, "MULTI")}, fmt.Sprintf("*%d\r\n", len(steps))
	for _, s := range steps {
		all, results = append(all, send("+QUEUED\r\n", s.words...)), results+s.reply
	}
	return append(all, send(results, "EXEC"))
}

// mix is the steps for key i of d. They may make keys of their own by adding to its name.
func mix(describe string, d Dataset, steps func(key string, i int) []step) operation {
	return operation{describe: describe, data: d, commands: len(steps("", 0)), add: func(e *load.Exchange, prefix string, i int) {
		for _, s := range steps(d.key(prefix, i), i) {
			ask(e, s.words...)
			wantRaw(e, s.reply)
		}
	}}
}

// repeated is one client that sends the operation so many times in each pipeline.
func (op operation) repeated(times int) Traffic {
	t := op.by(1, times)
	t.Describe = fmt.Sprintf("%s, %s times in one pipeline", op.describe, humanize.Comma(int64(times)))
	return t
}

func readHash(d Dataset, key string, i int) step {
	return send(array(d.elements(i, 0, d.size)...), "HGETALL", key)
}

// writeHash writes the first fields of key i, of which added are new.
func writeHash(d Dataset, key string, i, fields, added int) step {
	return send(integer(added), slices.Concat([]string{"HSET", key}, d.elements(i, 0, fields))...)
}

func expire(key string) step { return send(integer(1), "EXPIRE", key, hourInSeconds) }

func scriptOn(key string) step {
	return send(integer(0), "EVAL", "return redis.call('EXISTS', KEYS[1])", "1", key)
}

func evalThenRead(d Dataset) operation {
	return mix("EVAL, then HGETALL of another key", d, func(key string, i int) []step {
		return []step{scriptOn(key + ":other"), readHash(d, key, i)}
	})
}

func evalThenDelete(d Dataset) operation {
	return mix("EVAL, then DEL of another key", d, func(key string, _ int) []step {
		return []step{scriptOn(key + ":other"), send(integer(0), "DEL", key+":gone")}
	})
}

func selectThenGet(d Dataset) operation {
	return mix("SELECT 0, GET", d, func(key string, i int) []step {
		return []step{send(load.OK, "SELECT", "0"), send(bulk(d.value(i)), "GET", key)}
	})
}

func alternateDatabases(d Dataset) operation {
	return mix("SELECT 1, GET, SELECT 0, GET", d, func(key string, i int) []step {
		return []step{
			send(load.OK, "SELECT", "1"), send("$-1\r\n", "GET", key),
			send(load.OK, "SELECT", "0"), send(bulk(d.value(i)), "GET", key),
		}
	})
}

func replaceHash(d Dataset) operation {
	return mix("MULTI, DEL, HSET, EXEC", d, func(key string, i int) []step {
		return atomically(send(integer(1), "DEL", key), writeHash(d, key, i, d.size, d.size))
	})
}

func renameThenRead(d Dataset) operation {
	return mix("HSET, RENAME, HGETALL", d, func(key string, i int) []step {
		return []step{writeHash(d, key+":new", i, d.size, d.size), send(load.OK, "RENAME", key+":new", key), readHash(d, key, i)}
	})
}

func pushThenPop(d Dataset) operation {
	return mix("RPUSH, BLPOP on one shard of a Cluster of 3", d, func(key string, i int) []step {
		key = firstShardTag + key
		return []step{send(integer(1), "RPUSH", key, d.value(i)), send(array(key, d.value(i)), "BLPOP", key, "1")}
	})
}

func sidekiqJob(queues Dataset) operation {
	return mix("a job queued and fetched as by Sidekiq: MULTI, SADD, LPUSH, EXEC, BRPOP", queues, func(key string, i int) []step {
		queue, job := key+":queue", filler(i, 200)
		enqueue := atomically(send(integer(0), "SADD", key, queues.elements(i, 0, 1)[0]), send(integer(1), "LPUSH", queue, job))
		return append(enqueue, send(array(queue, job), "BRPOP", queue, "2"))
	})
}

func bullMQJob(d Dataset) operation {
	const script = "return redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])"
	return mix("a job updated and read as by BullMQ: EVAL, then HGETALL of its key", d, func(key string, i int) []step {
		return []step{send(integer(0), slices.Concat([]string{"EVAL", script, "1", key}, d.elements(i, 0, 1))...), readHash(d, key, i)}
	})
}

func springSession(d Dataset) operation {
	return mix("a session read and saved as by Spring Session: HGETALL, HSET, EXPIRE", d, func(key string, i int) []step {
		return []step{readHash(d, key, i), writeHash(d, key, i, 1, 0), expire(key)}
	})
}

func cacheEntry(d Dataset) operation {
	return mix("a cache entry read, dropped and written as by Django or Rails: GET, DEL, SET EX", d, func(key string, i int) []step {
		return []step{
			send(bulk(d.value(i)), "GET", key), send(integer(1), "DEL", key),
			send(load.OK, "SET", key, d.value(i), "EX", hourInSeconds),
		}
	})
}

func celeryChord(d Dataset) operation {
	return mix("a chord joined as by Celery: ZADD, ZCOUNT, EXPIRE in one MULTI, and ZRANGE 0 -1 in the next", d, func(key string, i int) []step {
		results := d.elements(i, 0, d.size)
		return slices.Concat(
			atomically(send(integer(0), "ZADD", key, "0", results[0]), send(integer(d.size), "ZCOUNT", key, "-inf", "+inf"), expire(key)),
			atomically(send(array(results...), "ZRANGE", key, "0", "-1")),
		)
	})
}

func rateLimiter(d Dataset) operation {
	return mix("a sliding-window rate limiter: MULTI, ZREMRANGEBYSCORE, ZADD, ZCARD, EXPIRE, EXEC", d, func(key string, i int) []step {
		return atomically(
			send(integer(1), "ZREMRANGEBYSCORE", key, "-inf", "0"), send(integer(1), "ZADD", key, "0", d.elements(i, 0, 1)[0]),
			send(integer(d.size), "ZCARD", key), expire(key),
		)
	})
}
