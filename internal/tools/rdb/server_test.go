package rdb

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/test/redistest"
)

const farFuture = 4_000_000_000_000

// unchecked stands for a size that only a module knows.
const unchecked = -1

type fact struct {
	db                         int
	kind                       string
	elements, bytes, expiresAt int64
}

func readAll(t testing.TB, r io.Reader) (map[string]fact, Info, error) {
	facts := map[string]fact{}
	info, err := Read(t.Context(), r, Visitor{Key: func(_ *Info, e *Entry) {
		facts[string(e.Key)] = fact{e.DB, e.Type, e.Elements, e.Bytes, e.ExpiresAt}
	}})
	return facts, info, err
}

// dataset writes to a server and keeps its own account of what it wrote.
type dataset struct {
	t      testing.TB
	server *redistest.Server
	conn   *redis.Conn
	db     int
	want   map[string]fact
}

func newDataset(t testing.TB, args ...string) *dataset {
	server := redistest.Start(t, args...)
	conn := server.Client().Conn()
	t.Cleanup(func() { _ = conn.Close() })
	return &dataset{t: t, server: server, conn: conn, want: map[string]fact{}}
}

func (d *dataset) do(args ...any) {
	d.t.Helper()
	if err := d.conn.Do(d.t.Context(), args...).Err(); err != nil {
		d.t.Fatalf("%.40v: %v", args[:2], err)
	}
}

func (d *dataset) addString(key, value string) {
	d.do("SET", key, value)
	d.want[key] = fact{db: d.db, kind: "string", bytes: int64(len(value))}
}

// addCollections stores distinct values as each type of collection.
func (d *dataset) addCollections(name string, values []string) {
	var size int64
	var plain, doubled, scored []any
	for i, v := range values {
		size += int64(len(v))
		plain, doubled, scored = append(plain, v), append(doubled, v, v), append(scored, float64(i)/2, v)
	}
	n := int64(len(values))
	add := func(kind, label string, size int64, command string, args ...any) string {
		key := label + ":" + name
		d.do(append([]any{command, key}, args...)...)
		d.want[key] = fact{db: d.db, kind: kind, elements: n, bytes: size}
		return key
	}
	add("list", "list", size, "RPUSH", plain...)
	add("set", "set", size, "SADD", plain...)
	add("zset", "zset", size+8*n, "ZADD", scored...)
	add("hash", "hash", 2*size, "HSET", doubled...)
	if d.server.AtLeast(7, 4) || d.server.IsValkey && !strings.HasPrefix(d.server.Version, "8.") {
		d.do("HPEXPIREAT", add("hash", "expiring", 2*size, "HSET", doubled...), farFuture, "FIELDS", 1, values[0])
	}
	if d.server.AtLeast(8, 8) {
		add("array", "array", size, "ARSET", append([]any{1 << 40}, plain...)...)
		add("array", "ring", size, "ARINSERT", plain...)
	}
}

func (d *dataset) addStream(key string, entries int) {
	f := fact{db: d.db, kind: "stream"}
	for i := 1; i <= entries; i++ {
		id, fields := strconv.Itoa(i), []any{"name", "v" + strconv.Itoa(i)}
		if i%7 == 0 {
			fields = append(fields, "extra", "-5000")
		}
		d.do(append([]any{"XADD", key, id}, fields...)...)
		if i%10 == 0 {
			d.do("XDEL", key, id)
			continue
		}
		f.elements, f.bytes = f.elements+1, f.bytes+16+int64(len(fmt.Sprint(fields...)))
	}
	d.do("XGROUP", "CREATE", key, "workers", 0)
	d.do("XGROUP", "CREATE", key, "idle", "$")
	d.do("XREADGROUP", "GROUP", "workers", "first", "COUNT", 3, "STREAMS", key, ">")
	d.do("XREADGROUP", "GROUP", "workers", "second", "COUNT", 2, "STREAMS", key, ">")
	if d.server.AtLeast(8, 8) {
		d.do("XNACK", key, "workers", "FAIL", "IDS", 1, "1-0")
		d.do("XADD", key, "IDMP", "producer", "message", "*", "a", "b")
		f.elements, f.bytes = f.elements+1, f.bytes+18
	}
	d.want[key] = f
}

// addOneOfEach is small enough to be damaged at every byte.
func (d *dataset) addOneOfEach() {
	d.addString("", "")
	d.addString("-70000", "12345")
	d.addString("bin\x00\xff"+strings.Repeat("name", 30), strings.Repeat("value", 30))
	d.addCollections("words", []string{"a", "", "bb", strings.Repeat("c", 40)})
	d.addCollections("integers", []string{"0", "12", "13", "-1", "127", "128", "-4096", "4096", "32768", "8388608", "2147483648",
		strconv.Itoa(math.MinInt64), strconv.Itoa(math.MaxInt64)})
	d.addStream("stream", 12)
	d.do("XGROUP", "CREATE", "empty stream", "group", "$", "MKSTREAM")
	d.want["empty stream"] = fact{kind: "stream"}
	if d.server.AtLeast(7, 0) {
		d.do("FUNCTION", "LOAD", "#!lua name=lib\nredis.register_function('f', function() return 1 end)")
	}
	if d.server.AtLeast(8, 0) {
		d.do("VADD", "vectors", "VALUES", 2, 1, 0, "a")
		d.do("VADD", "vectors", "VALUES", 2, 0, 1, "b", "SETATTR", `{"x":1}`)
		d.do("VADD", "vectors", "VALUES", 2, 1, 1, "c")
		d.want["vectors"] = fact{kind: "vectorset", elements: 3, bytes: unchecked}
	}
	d.db = 9
	d.do("SELECT", d.db)
	d.do("SET", "expires", "soon", "PXAT", farFuture)
	d.want["expires"] = fact{db: d.db, kind: "string", bytes: 4, expiresAt: farFuture}
}

func (d *dataset) save() []byte {
	d.do("SAVE")
	name := d.conn.ConfigGet(d.t.Context(), "dbfilename").Val()["dbfilename"]
	file, err := os.ReadFile(filepath.Join(d.server.Dir, name))
	if err != nil {
		d.t.Fatal(err)
	}
	return file
}

func (d *dataset) check(r io.Reader) Info {
	d.t.Helper()
	got, info, err := readAll(d.t, r)
	if err != nil || len(got) != len(d.want) {
		d.t.Fatalf("read %d keys of %d: %v", len(got), len(d.want), err)
	}
	for key, want := range d.want {
		if want.bytes == unchecked {
			want.bytes = max(got[key].bytes, 1)
		}
		if got[key] != want {
			d.t.Errorf("%.40q: got %+v, want %+v", key, got[key], want)
		}
	}
	return info
}

func TestSnapshotsOfARealServer(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var many, numbers, edges []string
	for i := range 20000 {
		numbers = append(numbers, strconv.Itoa(i))
	}
	for i := range 1500 {
		many = append(many, fmt.Sprintf("%x/%d", random.Uint64()>>random.IntN(64), i))
	}
	// Where an item's header or trailer changes size, and past every buffer.
	for _, size := range []int{63, 64, 125, 126, 253, 254, 4095, 4096, 16377, 16378, 16379, 16384, 300_000} {
		var b []byte
		for len(b) < size {
			b = append(b, many[random.IntN(50)]...)
		}
		edges = append(edges, string(b[:size]))
	}
	const huge = "100000000"
	for name, args := range map[string][]string{
		"defaults":     {},
		"uncompressed": {"--rdbcompression", "no", "--maxmemory-policy", "allkeys-lfu"},
		"all packed": {
			"--hash-max-ziplist-entries", "2000", "--hash-max-ziplist-value", huge, "--zset-max-ziplist-entries", "2000",
			"--zset-max-ziplist-value", huge, "--set-max-intset-entries", "2000", "--list-max-ziplist-size", "32000",
		},
		"none packed": {
			"--hash-max-ziplist-entries", "0", "--zset-max-ziplist-entries", "0", "--set-max-intset-entries", "0",
			"--list-compress-depth", "1", "--maxmemory-policy", "allkeys-lru",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := newDataset(t, args...)
			d.addOneOfEach()
			d.addCollections("many", many)
			d.addCollections("edges", edges)
			d.addCollections("numbers", numbers[:1500])
			d.addStream("long stream", 250)
			d.addString("zeros", strings.Repeat("\x00", 1<<20))
			if name == "defaults" {
				d.addCollections("most", numbers)
			}
			file := d.save()

			info := d.check(bytes.NewReader(file))
			if !info.Verified || !strings.HasSuffix(info.ServerVersion, d.server.Version) || time.Since(info.Created) > time.Hour {
				t.Errorf("got %+v", info)
			}
			d.check(&choppedReader{data: file, most: 997})
		})
	}
}

// choppedReader gives short reads, as a pipe does.
type choppedReader struct {
	data []byte
	most int
}

func (r *choppedReader) Read(p []byte) (int, error) {
	if len(r.data) == 0 {
		return 0, io.EOF
	}
	n := copy(p[:min(len(p), 1+len(r.data)*len(r.data)/3%r.most)], r.data)
	r.data = r.data[n:]
	return n, nil
}

func TestSnapshotOfAClusterNode(t *testing.T) {
	server := redistest.StartCluster(t, 1, 0).Primaries[0]
	d := &dataset{t: t, server: server, conn: server.Client().Conn(), want: map[string]fact{}}
	d.addCollections("few", []string{"a", "b"})
	d.check(bytes.NewReader(d.save()))
}

func TestWithoutAChecksum(t *testing.T) {
	d := newDataset(t, "--rdbchecksum", "no")
	d.addString("key", "value")
	if d.check(bytes.NewReader(d.save())).Verified {
		t.Error("a file with no checksum counts as verified")
	}
}

func TestDamageAtEveryByte(t *testing.T) {
	d := newDataset(t)
	d.addOneOfEach()
	file := d.save()
	d.check(iotest.OneByteReader(bytes.NewReader(file)))
	d.check(bytes.NewReader(append(slices.Clone(file), "*1\r\n$4\r\nPING\r\n"...)))

	for at := 1; at < len(file); at++ {
		_, _, err := readAll(t, bytes.NewReader(file[:at]))
		if e, ok := errors.AsType[*Error](err); !ok || !errors.Is(err, ErrTruncated) || e.Offset != int64(at) {
			t.Fatalf("cut at %d: %v", at, err)
		}
		damaged := slices.Clone(file)
		damaged[at] ^= 1 << (at % 8)
		if _, info, err := readAll(t, bytes.NewReader(damaged)); err == nil && info.Verified {
			t.Fatalf("a flipped bit at %d went unnoticed", at)
		}
	}
}
