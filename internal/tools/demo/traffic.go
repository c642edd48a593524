package demo

import (
	"context"
	"math"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// The sample applications' client names.
const (
	storefront = "storefront"
	checkout   = "checkout-api"
	feeds      = "feed-builder"
	cleaner    = "cache-janitor"
	mailer     = "mailer"
)

var applications = []string{storefront, checkout, feeds, cleaner, mailer}

// habit is something that a sample application does again and again.
type habit struct {
	application string
	period      time.Duration
	do          func(ctx context.Context, pipe redis.Pipeliner)
}

// busy plays a small shop with some bad habits until ctx ends: about a thousand
// commands a second, in bounded memory.
func (s *Store) busy(ctx context.Context, proxy string) {
	var running sync.WaitGroup
	running.Go(func() { s.keepTime(ctx) })
	for _, h := range s.habits() {
		running.Go(func() {
			client := connect(proxy, h.application)
			defer func() { _ = client.Close() }()
			every(ctx, h.period, func() {
				pipe := client.Pipeline()
				h.do(ctx, pipe)
				_, _ = pipe.Exec(ctx) // refusals and misses are the point
			})
		})
	}
	running.Wait()
}

func (s *Store) habits() []habit {
	return []habit{
		{storefront, 20 * time.Millisecond, browse},
		{storefront, 100 * time.Millisecond, sometimes(0.8, "GET", catalogKey)},
		{checkout, 25 * time.Millisecond, func(ctx context.Context, pipe redis.Pipeliner) {
			session := sessionKey(rand.IntN(sessions))
			pipe.HGetAll(ctx, session)
			pipe.HSet(ctx, session, "seen", time.Now().Unix())
			pipe.Get(ctx, "coupon:"+strconv.Itoa(rand.IntN(10_000)))
			pipe.Incr(ctx, "stats:page-views")
		}},
		{checkout, 200 * time.Millisecond, sometimes(0.7, "HGETALL", cartKey)},
		{checkout, time.Second, sometimes(0.5, "HGETALL", otherCartKey)},
		{feeds, 1500 * time.Millisecond, sometimes(1, "SMEMBERS", followersKey)},
		{cleaner, 6 * time.Second, sometimes(1, "KEYS", "session:*")},
		{cleaner, 4 * time.Second, func(ctx context.Context, pipe redis.Pipeliner) {
			const export = "export:orders"
			s.fillHash(export, 10_500)
			pipe.Del(ctx, export)
		}},
		{checkout, 500 * time.Millisecond, s.enqueueMail},
		{mailer, 1200 * time.Millisecond, sometimes(1, "LRANGE", queueKey, 0, -1)},
	}
}

// browse reads products, a few of them far more than the rest, and profiles
// that are not there. Its pace swells and ebbs.
func browse(ctx context.Context, pipe redis.Pipeliner) {
	seconds := float64(time.Now().UnixMilli()) / 1000
	for range int(14 + 5*math.Sin(seconds/5) + 2*math.Sin(seconds/1.7) + 2*rand.Float64()) {
		pipe.Get(ctx, productKey(int(products*math.Pow(rand.Float64(), 4))))
	}
	for range rand.IntN(5) {
		pipe.Get(ctx, "profile:"+strconv.Itoa(rand.IntN(1_000_000)))
	}
	pipe.Get(ctx, "price:"+strconv.Itoa(rand.IntN(products)))
	pipe.Set(ctx, "price:"+strconv.Itoa(rand.IntN(products)), "9.99", 4*time.Second)
}

// enqueueMail feeds a queue whose reader, which asks for all of it at once, is refused.
func (s *Store) enqueueMail(ctx context.Context, pipe redis.Pipeliner) {
	if queue, err := s.redis.List(queueKey); err == nil && len(queue) > 5*queueLength {
		pipe.LTrim(ctx, queueKey, 0, queueLength)
	}
	pipe.RPush(ctx, queueKey, numbered("receipt:", 3+rand.IntN(10)))
}

func sometimes(chance float64, command ...any) func(context.Context, redis.Pipeliner) {
	return func(ctx context.Context, pipe redis.Pipeliner) {
		if rand.Float64() < chance {
			pipe.Do(ctx, command...)
		}
	}
}

// every calls do now, and then once in each period until ctx ends.
func every(ctx context.Context, period time.Duration, do func()) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		do()
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}
