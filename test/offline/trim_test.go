package offline_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/test/redistest"
)

func TestPurgeTrimsOnlyWhenConfirmed(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	script(t, server, `for i = 1, 600 do redis.call('LPUSH', 'feed', i); redis.call('HSET', 'cart', i, i); redis.call('XADD', 'log', i, 'f', i) end return 1`)
	expectFeed := func(length int64) {
		t.Helper()
		if client := server.Client(); client.LLen(t.Context(), "feed").Val() != length || client.LIndex(t.Context(), "feed", 0).Val() != "600" {
			t.Fatalf("the list is not its newest %d elements", length)
		}
	}
	trim := func(args ...string) []string { return append(words("purge", server.Addr), args...) }

	run(t, nil, 0, trim("feed", "--keep", "5", "--dry-run"), "the 5 elements at the tail, where RPUSH adds", "--keep-end head")
	run(t, strings.NewReader("n\n"), 1, trim("feed", "--keep", "5"), "Trim 1 key on", "nothing was removed")
	run(t, nil, 1, trim("log", "--keep", "5", "--keep-end", "head", "--yes"), "only its oldest entries")
	for _, flags := range []string{"--keep-end head", "--drop-unacked", "--keep -1", "--keep 1 --keep-end left", "--keep 1 --older-than 1h", "--older-than 0s", "--older-than 7", "--older-than d"} {
		run(t, nil, 2, trim(strings.Fields("feed --yes "+flags)...))
	}
	run(t, nil, 2, trim("--keep", "5"), "name the keys")
	expectFeed(600)

	run(t, strings.NewReader("y\n"), 0, trim("feed", "--keep", "300", "--keep-end", "head"), "where LPUSH adds", "by 300 elements, to 300 elements")
	expectFeed(300)
	run(t, nil, 1, trim("--from", writeFile(t, "key,type\ncart,hash\nfeed,list\n"), "--keep", "5", "--keep-end", "head", "--yes"),
		"cart (db 0) is a hash; its elements have no order", "Trimmed 1 of 1 key")
	expectFeed(5)
	if fields := server.Client().HLen(t.Context(), "cart").Val(); fields != 600 {
		t.Errorf("the hash has %d fields", fields)
	}
}

func TestPurgeTrimsAcrossACluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2, 0)
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()})
	defer client.Close()
	for _, key := range []string{"a", "b"} { // one on each node
		for _, age := range []time.Duration{8 * 24 * time.Hour, 6 * 24 * time.Hour, 0} {
			id := fmt.Sprint(time.Now().Add(-age).UnixMilli())
			if err := client.XAdd(t.Context(), &redis.XAddArgs{Stream: key, ID: id, Values: []string{"f", "v"}}).Err(); err != nil {
				t.Fatal(err)
			}
		}
	}
	for i, flags := range []string{"--older-than 7d", "--keep 1"} {
		left := int64(2 - i)
		run(t, nil, 0, strings.Fields("purge "+cluster.Addrs()[0]+" a b --yes "+flags), "Trimmed 2 of 2 keys")
		if a, b := client.XLen(t.Context(), "a").Val(), client.XLen(t.Context(), "b").Val(); a != left || b != left {
			t.Errorf("%s left %d and %d entries", flags, a, b)
		}
	}
}
