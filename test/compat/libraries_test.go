package compat

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"golang.org/x/sync/errgroup"

	"github.com/respguard/respguard/test/harness"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func goRedis(t *testing.T, options redis.Options) *redis.Client {
	client := redis.NewClient(&options)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestGoRedis(t *testing.T) {
	withAndWithoutSharing(t, func(t *testing.T, o harness.Options) {
		_, proxy := harness.Front(t, o, "--requirepass", "secret")
		for _, protocol := range []int{2, 3} {
			client := goRedis(t, redis.Options{
				Addr: proxy.Addr, Password: "secret", DB: protocol, Protocol: protocol, ClientName: "app",
				MaxRetries: -1, ReadTimeout: harness.Timeout,
			})
			goRedisCommands(t, client)
			goRedisOptimisticLocking(t, client)
			goRedisMessaging(t, client)
		}
	})
}

func goRedisCommands(t *testing.T, client *redis.Client) {
	ctx, want := t.Context(), map[string]string{"a": "1", "b": "2"}
	var fields *redis.MapStringStringCmd
	_, err := client.TxPipelined(ctx, func(p redis.Pipeliner) error {
		p.HSet(ctx, "h", want)
		fields = p.HGetAll(ctx, "h")
		return nil
	})
	must(t, err)
	if !maps.Equal(fields.Val(), want) {
		t.Errorf("HGETALL = %v", fields.Val())
	}
	if n, err := redis.NewScript("return redis.call('hlen', KEYS[1])").Run(ctx, client, []string{"h"}).Int(); n != 2 {
		t.Errorf("the script gave %d, %v", n, err)
	}
	if err := client.Keys(ctx, "*").Err(); !redis.HasErrorPrefix(err, "BIGKEY") {
		t.Errorf("KEYS failed with %v", err)
	}
	if name, err := client.ClientGetName(ctx).Result(); name != "app" {
		t.Errorf("the name is %q, %v", name, err)
	}
}

func goRedisOptimisticLocking(t *testing.T, client *redis.Client) {
	const workers, rounds = 4, 15
	ctx := t.Context()
	must(t, client.Set(ctx, "n", 0, 0).Err())
	increment := func(tx *redis.Tx) error {
		n, err := tx.Get(ctx, "n").Int()
		if err == nil {
			_, err = tx.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Set(ctx, "n", n+1, 0).Err() })
		}
		return err
	}
	var group errgroup.Group
	for range workers {
		group.Go(func() error {
			for done := 0; done < rounds; {
				if err := client.Watch(ctx, increment, "n"); err == nil {
					done++
				} else if !errors.Is(err, redis.TxFailedErr) {
					return err
				}
			}
			return nil
		})
	}
	must(t, group.Wait())
	if n, _ := client.Get(ctx, "n").Int(); n != workers*rounds {
		t.Errorf("%d increments under WATCH gave %d", workers*rounds, n)
	}
}

func goRedisMessaging(t *testing.T, client *redis.Client) {
	ctx := t.Context()
	subscription := client.PSubscribe(ctx, "n*")
	defer subscription.Close()
	_, err := subscription.Receive(ctx)
	must(t, err)
	var worker errgroup.Group
	worker.Go(func() error {
		job, err := client.BLPop(ctx, harness.Timeout, "jobs").Result()
		if err != nil {
			return err
		}
		return client.Publish(ctx, "news", job[1]).Err()
	})
	must(t, client.RPush(ctx, "jobs", "hello").Err())
	must(t, worker.Wait())
	message, err := subscription.ReceiveTimeout(ctx, harness.Timeout)
	if m, ok := message.(*redis.Message); !ok || m.Payload != "hello" {
		t.Errorf("the subscriber got %v, %v", message, err)
	}
}

func TestRueidisWithItsCache(t *testing.T) {
	withAndWithoutSharing(t, func(t *testing.T, o harness.Options) {
		server, proxy := harness.Front(t, o)
		ctx, writer := t.Context(), proxy.Dial()
		client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{proxy.Addr}, ClientName: "app", DisableRetry: true})
		must(t, err)
		defer client.Close()
		read := func(key string) rueidis.RedisResult {
			return client.DoCache(ctx, client.B().Hgetall().Key(key).Cache(), time.Hour)
		}

		for version := range 5 {
			harness.Must(t, writer, fmt.Sprint("HSET h version ", version))
			harness.Eventually(t, "the cached value to be invalidated", func() bool {
				fields, err := read("h").AsStrMap()
				must(t, err)
				return fields["version"] == fmt.Sprint(version)
			})
			if !read("h").IsCacheHit() {
				t.Error("the second read did not come from the cache")
			}
		}
		if calls := harness.Stat(t, server, "cmdstat_hgetall:calls="); calls != 5 {
			t.Errorf("Redis ran HGETALL %d times for 5 versions", calls)
		}

		harness.Must(t, writer, `EVAL "for i = 0, 10000 do redis.call('hset', 'big', i, i) end" 0`)
		if err := read("big").Error(); err == nil || !strings.Contains(err.Error(), "BIGKEY") {
			t.Errorf("a cached read of a big hash failed with %v", err)
		}
		must(t, read("h").Error())
	})
}

func TestIdleClientsHoldFewUpstreamConnections(t *testing.T) {
	t.Parallel()
	server, proxy := harness.Front(t, harness.Options{}, "--requirepass", "secret")
	var group errgroup.Group
	group.SetLimit(50)
	for i := range 1000 {
		client := goRedis(t, redis.Options{Addr: proxy.Addr, Password: "secret", ClientName: fmt.Sprint("app-", i), ReadTimeout: harness.Timeout})
		group.Go(func() error { return client.Incr(t.Context(), "n").Err() })
	}
	must(t, group.Wait())
	const ours = 1
	if links := harness.Stat(t, server, "connected_clients:") - ours; links >= 20 {
		t.Errorf("1,000 idle clients hold %d upstream connections", links)
	}
	c := proxy.Dial()
	if listed := strings.Count(harness.Ask(t, c, "AUTH secret ; CLIENT LIST")[1], " name=app-"); listed != 1000 {
		t.Errorf("CLIENT LIST shows %d of 1,000 clients", listed)
	}
}
