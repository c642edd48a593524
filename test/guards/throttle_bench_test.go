package guards

import (
	"bufio"
	"io"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

// BenchmarkThrottle has 50 clients on four loops read one key as fast as they may. It reports the
// rate that they get, and the latency of a client that reads another key meanwhile.
//
//	go test ./test/guards -run '^$' -bench Throttle -benchtime 5000x
func BenchmarkThrottle(b *testing.B) {
	for _, c := range []struct {
		name, rate          string
		readers, valueBytes int
	}{
		{"no readers", "", 0, 100},
		{"100 B, no throttle", "", 50, 100},
		{"100 B at 100", "per_second: 100", 50, 100},
		{"100 B at 5000", "per_second: 5000", 50, 100},
		{"100 B at 200KiB", "bytes_per_second: 200KiB", 50, 100},
		{"1 MB, no throttle", "", 50, 1_000_000},
		{"1 MB at 20MiB", "bytes_per_second: 20MiB", 50, 1_000_000},
	} {
		b.Run(c.name, func(b *testing.B) {
			options := harness.Options{Threads: 4, Plain: true}
			if c.rate != "" {
				options.Config = throttles("1m", `key: "feed:*", `+c.rate)
			}
			_, proxy := harness.Front(b, options)
			bystander := proxy.Dial()
			harness.Must(b, bystander, "SET other v ; SETRANGE feed:1 "+strconv.Itoa(c.valueBytes-1)+" v")
			replyBytes := len("$\r\n\r\n") + len(strconv.Itoa(c.valueBytes)) + c.valueBytes

			var reads atomic.Int64
			var readers sync.WaitGroup
			defer readers.Wait()
			for range c.readers {
				conn := proxy.Dial().NetConn
				defer conn.Close()
				readers.Go(func() { readUntilClosed(conn, replyBytes, &reads) })
			}
			time.Sleep(300 * time.Millisecond) // past the burst

			var latencies []time.Duration
			readsBefore := reads.Load()
			for b.Loop() {
				began := time.Now()
				bystander.Do("GET", "other")
				latencies = append(latencies, time.Since(began))
				time.Sleep(time.Millisecond)
			}
			perSecond := float64(reads.Load()-readsBefore) / b.Elapsed().Seconds()
			slices.Sort(latencies)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(perSecond, "reads/s")
			b.ReportMetric(perSecond*float64(replyBytes)/1024, "KiB/s")
			b.ReportMetric(float64(latencies[len(latencies)/2].Microseconds()), "other-p50-µs")
			b.ReportMetric(float64(latencies[len(latencies)*99/100].Microseconds()), "other-p99-µs")
		})
	}
}

func readUntilClosed(conn net.Conn, replyBytes int, reads *atomic.Int64) {
	request, replies := []byte(redistest.Encode("GET", "feed:1")), bufio.NewReaderSize(conn, 64<<10)
	for _, err := conn.Write(request); err == nil; _, err = conn.Write(request) {
		if _, err := io.CopyN(io.Discard, replies, int64(replyBytes)); err != nil {
			return
		}
		reads.Add(1)
	}
}
