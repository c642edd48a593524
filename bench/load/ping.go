package load

import (
	"context"
	"errors"
	"time"

	"github.com/respguard/respguard/internal/redis/resp"
)

const pingPause = time.Millisecond

// WorstPing runs work, and returns the longest that a PING had to wait meanwhile.
func WorstPing(ctx context.Context, to Endpoint, work func() error) (time.Duration, error) {
	conn, err := Dial(ctx, to)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	ping, pong := resp.Command("PING"), []byte("+PONG\r\n")
	if err := conn.Exchange(ping, pong); err != nil {
		return 0, err
	}
	done := make(chan error, 1)
	go func() { done <- work() }()
	var worst time.Duration
	for {
		conn.Allow(0)
		sent := time.Now()
		if err := conn.Exchange(ping, pong); err != nil {
			return 0, errors.Join(err, <-done)
		}
		worst = max(worst, time.Since(sent))
		select {
		case err := <-done:
			return worst, err
		case <-time.After(pingPause):
		}
	}
}
