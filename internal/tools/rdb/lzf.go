package rdb

const (
	lzfHistory = 8 << 10 // the farthest that a back reference reaches
	lzfMaxRun  = 264     // the most that one instruction yields
	lzfSpace   = 32 << 10
)

// inflater is a window on an LZF string. It keeps only what back references
// can reach, since a single compressed node may hold hundreds of megabytes.
type inflater struct {
	window
	in    *window
	inEnd int64 // where the compressed bytes end in the file
	size  int64 // of the whole output, as declared
}

func newInflater(in *window) *inflater {
	z := &inflater{in: in}
	z.buf = make([]byte, 0, lzfSpace)
	z.refill = z.inflate
	return z
}

func (z *inflater) reset(compressed, size int64) {
	z.buf, z.pos, z.start = z.buf[:0], 0, 0
	z.inEnd, z.size = z.in.offset()+compressed, size
}

func (z *inflater) inflate() {
	in := z.in
	if in.offset() >= z.inEnd {
		fail(ErrCorrupt, "a compressed string ends too soon")
	}
	if drop := len(z.buf) - lzfHistory; drop > 0 {
		z.buf = z.buf[:copy(z.buf, z.buf[drop:])]
		z.pos, z.start = z.pos-drop, z.start+int64(drop)
	}
	out := z.buf
	for in.offset() < z.inEnd && len(out)+lzfMaxRun <= cap(out) {
		out = z.inflateShortRuns(out)
		if in.offset() >= z.inEnd || len(out)+lzfMaxRun > cap(out) {
			break
		}
		control := int(in.byte())
		if control < 1<<5 {
			out = in.appendTo(out, control+1)
			continue
		}
		run := control>>5 + 2
		if control>>5 == 7 {
			run += int(in.byte())
		}
		from := len(out) - 1 - (control&0x1f)<<8 - int(in.byte())
		if from < 0 {
			fail(ErrCorrupt, "a compressed string refers to bytes before its start")
		}
		// A run may overlap its own output; each pass doubles what there is to copy.
		for end := len(out) + run; len(out) < end; {
			out = append(out, out[from:min(from+end-len(out), len(out))]...)
		}
	}
	z.buf = out
	produced := z.start + int64(len(out))
	if in.offset() > z.inEnd || produced > z.size || (in.offset() == z.inEnd) != (produced == z.size) {
		fail(ErrCorrupt, "a compressed string does not expand to its declared %d bytes", z.size)
	}
}

// inflateShortRuns is the fast path, for literals and short back references.
// It copies whole blocks where a few bytes would do, and so stops short of the
// ends of both buffers.
func (z *inflater) inflateShortRuns(out []byte) []byte {
	const block = 32 // the longest literal
	src := z.in.buf[:min(int64(len(z.in.buf)), z.inEnd-z.in.start)]
	dst, s, d := out[:cap(out)], z.in.pos, len(out)
	for s+block < len(src) && d+block <= len(dst) {
		control := int(src[s])
		if control < block {
			*(*[block]byte)(dst[d:]) = [block]byte(src[s+1:])
			s, d = s+control+2, d+control+1
			continue
		}
		run, back := control>>5+2, (control&0x1f)<<8+int(src[s+1])+1
		if run > 8 || back < run || back > d {
			break
		}
		*(*[8]byte)(dst[d:]) = [8]byte(dst[d-back:])
		s, d = s+2, d+run
	}
	z.in.pos = s
	return dst[:d]
}
