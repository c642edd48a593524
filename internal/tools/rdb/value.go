package rdb

const (
	numberSize = 8 // what a score or another binary number counts for in Entry.Bytes
	timeSize   = 8
)

// encoding is one way of storing a value, named by the byte before its key.
type encoding struct {
	typeName string
	read     func(*decoder, *Entry)
}

// sharedEncodings are those of RDB 11 and older, from before Valkey forked.
var sharedEncodings = map[byte]encoding{
	0:  {"string", (*decoder).stringValue},
	1:  {"list", plain(members, nil)},
	2:  {"set", plain(members, nil)},
	3:  {"zset", plain(scoredMembers, (*decoder).skipTextScore)},
	4:  {"hash", plain(pairs, nil)},
	5:  {"zset", plain(scoredMembers, (*decoder).skipBinaryNumber)},
	6:  {"module", (*decoder).untaggedModuleValue},
	7:  {"module", (*decoder).moduleValue},
	9:  {"hash", (*decoder).zipmap},
	10: {"list", inZiplist(members)},
	11: {"set", (*decoder).intset},
	12: {"zset", inZiplist(scoredMembers)},
	13: {"hash", inZiplist(pairs)},
	14: {"list", (*decoder).quicklistOfZiplists},
	15: {"stream", streamGeneration(1)},
	16: {"hash", inListpack(pairs)},
	17: {"zset", inListpack(scoredMembers)},
	18: {"list", (*decoder).quicklist},
	19: {"stream", streamGeneration(2)},
	20: {"set", inListpack(members)},
	21: {"stream", streamGeneration(3)},
}

// redisEncodings lacks 29 and 31, which appear only in the output of DUMP.
var redisEncodings = map[byte]encoding{
	22: {"hash", eachAfterTTL(pairs)},
	23: {"hash", inListpack(pairsWithTTL)},
	24: {"hash", afterEarliestTTL(eachAfterTTL(pairs))},
	25: {"hash", afterEarliestTTL(inListpack(pairsWithTTL))},
	26: {"stream", streamGeneration(4)},
	27: {"stream", streamGeneration(5)},
	28: {"array", (*decoder).array},
	30: {"hash", (*decoder).templateListpack},
	32: {"hash", (*decoder).templateArray},
	33: {"bitmap", (*decoder).bitmap},
	34: {"set", afterEarliestTTL(inListpack(membersWithTTL))},
	35: {"set", afterEarliestTTL(eachAfterTTL(members))},
	36: {"gcra", (*decoder).rateLimiter},
}

var valkeyEncodings = map[byte]encoding{
	22: {"hash", plain(pairs, (*decoder).skipBinaryNumber)}, // each with its expiry
	23: {"pathhash", (*decoder).pathHash},
}

// plain reads a count and that many elements, each followed by what trailer skips.
func plain(l layout, trailer func(*decoder)) func(*decoder, *Entry) {
	return func(d *decoder, e *Entry) {
		e.Elements = d.length()
		for range e.Elements {
			e.Bytes += d.skipStrings(l.strings)
			if trailer != nil {
				trailer(d)
			}
		}
		if l.score {
			e.Bytes += e.Elements * numberSize
		}
	}
}

func eachAfterTTL(l layout) func(*decoder, *Entry) {
	return func(d *decoder, e *Entry) {
		e.Elements = d.length()
		for range e.Elements {
			d.number()
			e.Bytes += d.skipStrings(l.strings)
		}
	}
}

func afterEarliestTTL(read func(*decoder, *Entry)) func(*decoder, *Entry) {
	return func(d *decoder, e *Entry) {
		d.in.skip(timeSize)
		read(d, e)
	}
}

func inZiplist(l layout) func(*decoder, *Entry) {
	return func(d *decoder, e *Entry) { e.addPack(d.ziplist(), l) }
}

func inListpack(l layout) func(*decoder, *Entry) {
	return func(d *decoder, e *Entry) { e.addPack(d.listpack(), l) }
}

func streamGeneration(generation int) func(*decoder, *Entry) {
	return func(d *decoder, e *Entry) { d.stream(e, generation) }
}

func (d *decoder) skipBinaryNumber() { d.in.skip(numberSize) }

func (d *decoder) skipTextScore() {
	const firstSpecial = 253 // NaN and the infinities have no digits
	if size := d.in.byte(); size < firstSpecial {
		d.in.skip(int64(size))
	}
}

func (d *decoder) quicklistOfZiplists(e *Entry) {
	for range d.length() {
		e.addPack(d.ziplist(), members)
	}
}

func (d *decoder) quicklist(e *Entry) {
	const oneElement, packed = 1, 2
	for range d.length() {
		switch kind := d.number(); kind {
		case oneElement:
			e.Elements++
			e.Bytes += d.skipString()
		case packed:
			e.addPack(d.listpack(), members)
		default:
			fail(ErrCorrupt, "a list node is of the unknown kind %d", kind)
		}
	}
}

func (d *decoder) array(e *Entry) {
	const longString, integer, float, shortString = 0, 1, 2, 3
	e.Elements = d.length()
	if hasInsertIndex := d.number() != 0; hasInsertIndex {
		d.number()
	}
	for range e.Elements {
		d.number() // the index
		switch tag := d.number(); tag {
		case longString, shortString:
			e.Bytes += d.skipString()
		case integer:
			e.Bytes += decimalLen(d.in.int(8))
		case float:
			d.skipBinaryNumber()
			e.Bytes += numberSize
		default:
			fail(ErrCorrupt, "an array element has the unknown tag %d", tag)
		}
	}
}

func (d *decoder) bitmap(e *Entry) {
	d.number() // its length as a string
	e.Bytes = d.skipString()
}

func (d *decoder) rateLimiter(e *Entry) {
	d.number()
	e.Bytes = numberSize
}

func (d *decoder) pathHash(e *Entry) {
	e.Elements = d.length()
	for range e.Elements {
		e.Bytes += d.skipString()
		e.Bytes += d.skipStrings(2 * d.length())
	}
}

func (d *decoder) moduleValue(e *Entry) {
	e.Type = moduleName(d.number())
	if e.Type == "vectorset" { // part of Redis 8: it starts with its dimension and its length
		d.moduleUnsigned()
		e.Elements, e.Bytes = d.moduleUnsigned(), 2*numberSize
	}
	e.Bytes += d.skipModuleData()
}

func (d *decoder) untaggedModuleValue(*Entry) {
	fail(ErrUnsupported, "only the module %s can find the end of a value saved by a Redis 4.0 release candidate", moduleName(d.number()))
}
