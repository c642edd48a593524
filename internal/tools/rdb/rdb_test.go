package rdb

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
)

// The formats here are older or newer than any server that the tests can run.

func sealed(header, body string) []byte {
	file := []byte(header + body + "\xff")
	return binary.LittleEndian.AppendUint64(file, checksum(0, file))
}

// short encodes a string of under 64 bytes.
func short(s string) string { return string([]byte{byte(len(s))}) + s }

func length(n int) string { return string(binary.BigEndian.AppendUint32([]byte{length32}, uint32(n))) }

func listpackOf(count int, items string) string {
	header := binary.LittleEndian.AppendUint32(nil, uint32(len(items)+7))
	return length(len(items)+7) + string(binary.LittleEndian.AppendUint16(header, uint16(count))) + items + "\xff"
}

const (
	k           = "\x01k"
	eightBytes  = "12345678"
	moduleID    = "\x81\x45\xe2\x52\x38\xdf\x91\x2c\x03" // ReJSON-RL, version 3
	moduleData  = "\x02\x07" + "\x01\x07" + "\x03abcd" + "\x04" + eightBytes + "\x05\x03abc" + "\x00"
	ziplistOfAB = "\x11\x11\x00\x00\x00\x0d\x00\x00\x00\x02\x00" + "\x00\x01a" + "\x03\x01b" + "\xff"
	packedAB    = "\x82ab\x03"
	twoFields   = "\xf2\x07\x02\x01f\x02gg" // declares template 7
)

var formats = map[string]struct {
	header, body string
	want         fact
}{
	"expiry in seconds": {"REDIS0002", "\xfe\x03\xfd\x01\x00\x00\x00\x00" + k + "\x01v", fact{db: 3, kind: "string", bytes: 1, expiresAt: 1000}},
	"linked list":       {"REDIS0001", "\x01" + k + "\x02\x01a\xc1\x00\x80", fact{kind: "list", elements: 2, bytes: 7}},
	"scores as text":    {"REDIS0006", "\x03" + k + "\x02\x01a\x031.5\x01b\xfe", fact{kind: "zset", elements: 2, bytes: 18}},
	"zipmap": {
		"REDIS0003", "\x09" + k + short("\x02\x01a\x02\x01bb?\x01c\xfe\x01\x00\x00\x00\x00d\xff"), fact{kind: "hash", elements: 2, bytes: 5},
	},
	"list in a ziplist": {"REDIS0006", "\x0a" + k + ziplistOfAB, fact{kind: "list", elements: 2, bytes: 2}},
	"hash in a ziplist": {"REDIS0006", "\x0d" + k + ziplistOfAB, fact{kind: "hash", elements: 1, bytes: 2}},
	"module": {
		"REDIS0009", "\xf7" + moduleID + "\x02\x02" + moduleData + "\x07" + k + moduleID + moduleData, fact{kind: "ReJSON-RL", bytes: 31},
	},
	"old function":          {"REDIS0010", "\xf6\x01n\x03LUA\x01\x01d\x04code\x00" + k + "\x01v", fact{kind: "string", bytes: 1}},
	"lone list element":     {"REDIS0010", "\x12" + k + "\x01\x01\x03abc", fact{kind: "list", elements: 1, bytes: 3}},
	"uncounted listpack":    {"REDIS0011", "\x14" + k + listpackOf(unknownCount, packedAB+packedAB), fact{kind: "set", elements: 2, bytes: 4}},
	"field TTLs, early":     {"REDIS0012", "\x16" + k + "\x01\x05\x01f\x01v", fact{kind: "hash", elements: 1, bytes: 2}},
	"packed TTLs, early":    {"REDIS0012", "\x17" + k + listpackOf(3, packedAB+packedAB+"\x00\x01"), fact{kind: "hash", elements: 1, bytes: 4}},
	"key attributes":        {"REDIS0017", "\x79\x01\x6b\x01\xf1\xf3\x01meta" + moduleData + "\x00" + k + "\x01v", fact{kind: "string", bytes: 1}},
	"template and listpack": {"REDIS0015", twoFields + "\x1e" + k + listpackOf(3, "\x07\x01"+packedAB+packedAB), fact{kind: "hash", elements: 2, bytes: 7}},
	"template and array":    {"REDIS0015", twoFields + "\x20" + k + "\x07\x01a\x01b", fact{kind: "hash", elements: 2, bytes: 5}},
	"bitmap":                {"REDIS0017", "\x21" + k + "\x3f\x03abc", fact{kind: "bitmap", bytes: 3}},
	"packed member TTLs":    {"REDIS0017", "\x22" + k + eightBytes + listpackOf(2, packedAB+"\x00\x01"), fact{kind: "set", elements: 1, bytes: 2}},
	"member TTLs":           {"REDIS0017", "\x23" + k + eightBytes + "\x01\x05\x01m", fact{kind: "set", elements: 1, bytes: 1}},
	"rate limiter":          {"REDIS0017", "\x24" + k + "\x05", fact{kind: "gcra", bytes: 8}},
	"Valkey field TTLs":     {"VALKEY080", "\xf3\x03job\x01\x00\x05\x16" + k + "\x01\x01f\x01v" + eightBytes, fact{kind: "hash", elements: 1, bytes: 2}},
	"Valkey path hash":      {"VALKEY081", "\x17" + k + "\x01\x01p\x01\x01f\x01v", fact{kind: "pathhash", elements: 1, bytes: 3}},
}

func TestFormats(t *testing.T) {
	for name, f := range formats {
		got, _, err := readAll(t, bytes.NewReader(sealed(f.header, f.body)))
		if err != nil || len(got) != 1 || got["k"] != f.want {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, err, f.want)
		}
	}
}

func TestErrorsNameOffsetAndCause(t *testing.T) {
	for _, tc := range []struct {
		file string
		kind error
		text string
	}{
		{"", ErrNotRDB, "offset 0: not an RDB file: it is empty"},
		{"*2\r\n$6\r\nSELECT\r\n", ErrNotRDB, `it starts with "*2`},
		{"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00", ErrNotRDB, "gunzip"},
		{"REDIS0099", ErrUnsupported, "offset 5: unsupported: RDB version 99 is newer"},
		{"VALKEY099", ErrUnsupported, "RDB version 99 is newer"},
		{"REDIS0011\x50", ErrUnsupported, "offset 9: unsupported: unknown record type 80"},
		{"REDIS0008\x06" + k + moduleID, ErrUnsupported, "ReJSON-RL"},
		{"REDIS0011\x00\x02k\n\x05ab", ErrTruncated, `offset 16, in key k\x0a: the file is cut short`},
		{"REDIS0011\xff" + eightBytes, ErrChecksum, "offset 10: wrong checksum"},
		{"REDIS0011\x00" + k + "\x81\xff\xff\xff\xff\xff\xff\xff\xff", ErrCorrupt, "a length of"},
		{"REDIS0011\x14" + k + listpackOf(2, packedAB), ErrCorrupt, "of 1 items claims to have 2"},
		{"REDIS0011\x10" + k + listpackOf(1, packedAB), ErrCorrupt, "middle of an element"},
		{"REDIS0011\x00\xc3\x02\x03\x20\x05", ErrCorrupt, "before its start"},
		{"REDIS0011\x00\xc3\x02\x03\x00a", ErrCorrupt, "declared 3 bytes"},
		{"REDIS0015\x20" + k + "\x01", ErrCorrupt, "template 1 was never declared"},
	} {
		_, _, err := readAll(t, strings.NewReader(tc.file))
		if !errors.Is(err, tc.kind) || !strings.Contains(err.Error(), tc.text) {
			t.Errorf("%q: got %v, want %q", tc.file, err, tc.text)
		}
	}
	broken := errors.New("disk failure")
	if _, _, err := readAll(t, io.MultiReader(strings.NewReader("REDIS0011"), iotest.ErrReader(broken))); !errors.Is(err, broken) {
		t.Errorf("got %v, want the reader's error", err)
	}
}

func TestHugeNameIsCutAndMarked(t *testing.T) {
	name := strings.Repeat("n", MaxKeyName+1)
	got, _, err := readAll(t, bytes.NewReader(sealed("REDIS0011", "\x00"+length(len(name))+name+"\x01v")))
	if _, ok := got[name[1:]+"...(cut from 65537 bytes)"]; !ok || err != nil {
		t.Errorf("the marked name is missing: %v", err)
	}
}

func TestInterruptEndsASilentPipe(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	r, w := io.Pipe()
	defer w.Close()
	go func() { _, _ = io.WriteString(w, "REDIS0011\x00"+k+"\x01v") }()
	if _, err := Read(ctx, r, Visitor{Key: func(*Info, *Entry) { interrupt() }}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestMemoryDoesNotGrowWithANode(t *testing.T) {
	// One listpack of 8 MB, compressed to a literal and runs that repeat it.
	const runs = 30_000
	const items = runs*lzfMaxRun/len(packedAB) + 1
	size := items*len(packedAB) + 7
	header := string(binary.LittleEndian.AppendUint32(nil, uint32(size))) + "\xff\xff"
	compressed := "\x09" + header + packedAB + strings.Repeat("\xe0\xff\x03", runs) + "\x00\xff"
	file := sealed("REDIS0011", "\x14"+k+"\xc3"+length(len(compressed))+length(size)+compressed)

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	got, _, err := readAll(t, bytes.NewReader(file))
	runtime.ReadMemStats(&after)
	if err != nil || got["k"].elements != int64(items) {
		t.Fatalf("got %+v, %v", got, err)
	}
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 1<<20 {
		t.Errorf("allocated %d bytes", allocated)
	}
}

// FuzzRead checks that no input panics, and that neither the keys nor the
// error depend on how the bytes arrive.
func FuzzRead(f *testing.F) {
	for _, format := range formats {
		f.Add(sealed(format.header, format.body))
	}
	f.Add(sealed("REDIS0011", "\x14"+k+"\xc3\x0f\x13\x09\x13\x00\x00\x00\x03\x00"+packedAB+"\xc0\x03\x00\xff"))
	f.Add(sealed("REDIS0011", "\x0b"+k+short("\x02\x00\x00\x00\x01\x00\x00\x00\x07\x00")))
	f.Add(sealed("REDIS0014", "\x1c"+k+"\x02\x01\x01\x00\x03\x01q\x01\x01"+eightBytes))
	node := listpackOf(10, "\x01\x01\x00\x01\x01\x01"+packedAB+"\x00\x01"+"\x02\x01\x00\x01\x00\x01"+packedAB+"\x04\x01")
	id := eightBytes + eightBytes
	group := "\x01g\x01\x00\x01" + "\x01" + id + eightBytes + "\x01" + "\x01\x01c" + id + "\x01" + id + "\x01" + id
	f.Add(sealed("REDIS0014", "\x1b"+k+"\x01"+short(id)+node+"\x01\x01\x00\x01\x00\x00\x00\x01\x01"+group+"\x05\x05\x01\x01p\x01\x01i\x01\x00\x01\x00"))

	f.Fuzz(func(t *testing.T, file []byte) {
		whole, _, wholeErr := readAll(t, bytes.NewReader(file))
		pieces, _, piecesErr := readAll(t, &choppedReader{data: file, most: 7})
		for key, f := range whole {
			if f != pieces[key] || f.elements < 0 || f.bytes < 0 {
				t.Fatalf("%q: %+v whole and %+v in pieces", key, f, pieces[key])
			}
		}
		if wholeErr == nil && piecesErr == nil {
			return
		}
		e, ok := errors.AsType[*Error](wholeErr)
		if !ok || e.Offset < 0 || e.Offset > int64(len(file)) || piecesErr == nil || e.Error() != piecesErr.Error() {
			t.Fatalf("%v whole and %v in pieces", wholeErr, piecesErr)
		}
	})
}

func TestChecksum(t *testing.T) {
	if sum := checksum(0, []byte("123456789")); sum != 0xe9c6d914c4b8d9ca {
		t.Errorf("the check value is %x", sum)
	}
	data := make([]byte, 7*laneSize+3)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	if got, want := checksum(5, data), tables().serial(5, data); got != want {
		t.Errorf("in lanes %x, and byte by byte %x", got, want)
	}
}
