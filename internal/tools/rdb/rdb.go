// Package rdb measures the keys in a Redis or Valkey snapshot. It streams: its
// memory does not depend on the size of the file, a collection or a value.
package rdb

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strconv"
	"time"
)

// The newest formats that Read knows.
const (
	MaxRedisVersion  = 17
	MaxValkeyVersion = 81

	firstValkeyVersion   = 80 // Valkey 7 and 8 write Redis's version 11
	firstChecksumVersion = 5
	headerSize           = 9
)

// The records that are not keys.
const (
	opEnterpriseLRU  = 107 // Redis Enterprise
	opEnterpriseSlot = 121 // Redis Enterprise
	opNoEvict        = 241 // Redis
	opHashTemplate   = 242 // Redis
	opKeyMetadata    = 243 // Redis
	opSlotImport     = 243 // Valkey
	opSlotInfo       = 244
	opFunction       = 245
	opOldFunction    = 246
	opModuleAux      = 247
	opIdle           = 248
	opFrequency      = 249
	opAux            = 250
	opResizeDB       = 251
	opExpiryMillis   = 252
	opExpiry         = 253
	opSelectDB       = 254
	opEOF            = 255
)

// Entry is one key and the size of its value.
type Entry struct {
	DB   int
	Key  []byte
	Type string // as TYPE reports it
	// Elements is 0 for a string, and for a module's value other than a vector set.
	Elements int64
	// Bytes is the content, uncompressed and whatever the encoding: the length
	// of every string, field, value and member, with 8 for a score and 16 for
	// a stream id. For a module's value it is all that the module saved.
	Bytes     int64
	ExpiresAt int64 // Unix milliseconds; 0 for never
	JSON      bool  // a string that starts like a JSON document
}

// Info describes a snapshot, as far as it has been read.
type Info struct {
	Valkey        bool
	Version       int       // of the format
	ServerVersion string    // empty before Redis 3.2
	Created       time.Time // to the second; zero before Redis 3.2
	Verified      bool      // it has a checksum, and that is right
}

// Visitor receives what Read finds, on the caller's goroutine.
type Visitor struct {
	// Key is called for each key. Its arguments are valid only during the call.
	Key func(*Info, *Entry)
	// Progress, if not nil, is told now and then how many bytes have been read.
	Progress func(offset int64)
}

// Read reads one snapshot and verifies its checksum. What follows that, such
// as the commands of an append-only file, is ignored. Any error is an *Error.
func Read(ctx context.Context, r io.Reader, v Visitor) (info Info, err error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	f := openFile(ctx, r, v.Progress)
	d := &decoder{file: f, in: &f.window, lzf: newInflater(&f.window), templates: map[uint64]template{}}
	defer func() {
		info = d.info
		switch p := recover().(type) {
		case nil:
		case failure:
			if f.offset() == 0 && errors.Is(p.cause, ErrTruncated) {
				p.cause = errEmpty
			}
			err = &Error{Offset: f.offset(), Key: string(d.entry.Key), Cause: p.cause}
		default:
			panic(p)
		}
	}()
	d.header()
	d.records(v.Key)
	d.verify()
	return d.info, nil
}

type decoder struct {
	file      *file
	in        *window // the file's
	lzf       *inflater
	encodings [256]encoding
	templates map[uint64]template
	info      Info
	entry     Entry // the key being read; its name's buffer is reused
}

func (d *decoder) header() {
	header := d.in.peek(headerSize)
	digits, isRedis := bytes.CutPrefix(header, []byte("REDIS"))
	if !isRedis {
		digits, d.info.Valkey = bytes.CutPrefix(header, []byte("VALKEY"))
	}
	version, err := strconv.ParseUint(string(digits), 10, 16)
	oldest, newest, encodings := uint64(1), uint64(MaxRedisVersion), redisEncodings
	if d.info.Valkey {
		oldest, newest, encodings = firstValkeyVersion, MaxValkeyVersion, valkeyEncodings
	}
	switch {
	case bytes.HasPrefix(header, []byte{0x1f, 0x8b}):
		fail(ErrNotRDB, "it is compressed: pipe it in through gunzip")
	case !isRedis && !d.info.Valkey || err != nil || version < oldest:
		fail(ErrNotRDB, "it starts with %q, not REDIS or VALKEY and a version", header)
	case version > newest:
		d.in.skip(int64(headerSize - len(digits)))
		fail(ErrUnsupported, "RDB version %d is newer than %d, the last that this respguard reads", version, newest)
	}
	d.in.skip(headerSize)
	d.info.Version = int(version)
	for _, table := range []map[byte]encoding{sharedEncodings, encodings} {
		for code, enc := range table {
			d.encodings[code] = enc
		}
	}
}

func (d *decoder) records(visit func(*Info, *Entry)) {
	e := &d.entry
	for {
		code := d.in.byte()
		if enc := &d.encodings[code]; enc.read != nil {
			e.Key, e.Type = d.appendString(e.Key), enc.typeName
			enc.read(d, e)
			visit(&d.info, e)
			*e = Entry{DB: e.DB, Key: e.Key[:0]}
			continue
		}
		switch code {
		case opEOF:
			return
		case opExpiryMillis:
			e.ExpiresAt = max(d.in.int(8), 1)
		case opExpiry:
			e.ExpiresAt = max(d.in.int(4)*1000, 1)
		case opSelectDB:
			e.DB = int(d.length())
		case opAux:
			d.aux()
		default:
			d.skipRecord(code)
		}
	}
}

func (d *decoder) aux() {
	name, value := string(d.appendString(nil)), string(d.appendString(nil))
	switch name {
	case "redis-ver":
		d.info.ServerVersion = "Redis " + value
	case "valkey-ver":
		d.info.ServerVersion = "Valkey " + value
	case "ctime":
		if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
			d.info.Created = time.Unix(int64(seconds), 0)
		}
	}
}

// skipRecord passes a record that says nothing about sizes.
func (d *decoder) skipRecord(code byte) {
	switch valkey := d.info.Valkey; {
	case code == opIdle, code == opEnterpriseLRU, code == opEnterpriseSlot:
		d.skipNumbers(1)
	case code == opFrequency:
		d.in.skip(1)
	case code == opResizeDB:
		d.skipNumbers(2)
	case code == opSlotInfo:
		d.skipNumbers(3)
	case code == opFunction:
		d.skipString()
	case code == opOldFunction:
		d.skipStrings(2) // name and engine
		if described := d.number() != 0; described {
			d.skipString()
		}
		d.skipString()
	case code == opModuleAux:
		d.skipNumbers(1) // the module
		d.skipModuleData()
	case code == opSlotImport && valkey:
		d.skipString()
		for range d.length() {
			d.skipNumbers(2) // a range of slots
		}
	case code == opKeyMetadata && !valkey:
		for range d.length() {
			d.in.skip(4) // the class
			d.skipModuleData()
		}
	case code == opHashTemplate && !valkey:
		d.declareTemplate()
	case code == opNoEvict && !valkey:
	default:
		d.in.pos--
		fail(ErrUnsupported, "unknown record type %d: the file is corrupt, or from a newer or modified server", code)
	}
}

func (d *decoder) verify() {
	if d.info.Version < firstChecksumVersion {
		return
	}
	computed := d.file.sum()
	stored := uint64(d.in.int(8))
	if stored != 0 && stored != computed { // 0 is written under "rdbchecksum no"
		d.in.pos -= 8
		fail(ErrChecksum, "the file is corrupt: it says %016x and its bytes give %016x", stored, computed)
	}
	d.info.Verified = stored != 0
}
