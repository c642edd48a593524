package rdb

import (
	"encoding/binary"
	"hash/crc64"
	"sync"
)

// The checksum is half of all the work, and hash/crc64 waits for each word's
// result before it starts on the next. Here three lanes of a block advance
// together, and are joined by the CRC's linearity.

const (
	jonesPoly = 0x95ac9329ac4bc9b5 // reflected: the top bit is x^0
	laneSize  = 4 << 10
)

type crcTables struct {
	bytes *crc64.Table
	words wordTables
	shift uint64 // the factor that appends laneSize zero bytes to a sum
}

// wordTables holds at [i][b] the sum of b followed by i zero bytes.
type wordTables [8]crc64.Table

var tables = sync.OnceValue(func() *crcTables {
	t := &crcTables{bytes: crc64.MakeTable(jonesPoly)}
	zeros := make([]byte, laneSize)
	for i := range t.words {
		for b := range t.words[i] {
			t.words[i][b] = t.serial(t.bytes[b], zeros[:i])
		}
	}
	t.shift = t.serial(1<<63, zeros)
	return t
})

// checksum extends Redis's CRC-64.
func checksum(sum uint64, p []byte) uint64 {
	t := tables()
	for ; len(p) >= 3*laneSize; p = p[3*laneSize:] {
		block := (*[3 * laneSize]byte)(p)
		var second, third uint64
		for i := 0; i < laneSize; i += 8 {
			sum = t.words.sum(sum ^ binary.LittleEndian.Uint64(block[i:]))
			second = t.words.sum(second ^ binary.LittleEndian.Uint64(block[laneSize+i:]))
			third = t.words.sum(third ^ binary.LittleEndian.Uint64(block[2*laneSize+i:]))
		}
		sum = multiply(multiply(sum, t.shift)^second, t.shift) ^ third
	}
	for ; len(p) >= 8; p = p[8:] {
		sum = t.words.sum(sum ^ binary.LittleEndian.Uint64(p))
	}
	return t.serial(sum, p)
}

// serial undoes the inversions of hash/crc64, which Redis's CRC lacks.
func (t *crcTables) serial(sum uint64, p []byte) uint64 { return ^crc64.Update(^sum, t.bytes, p) }

func (w *wordTables) sum(v uint64) uint64 {
	return w[7][byte(v)] ^ w[6][byte(v>>8)] ^ w[5][byte(v>>16)] ^ w[4][byte(v>>24)] ^
		w[3][byte(v>>32)] ^ w[2][byte(v>>40)] ^ w[1][byte(v>>48)] ^ w[0][v>>56]
}

// multiply returns the product of two polynomials, modulo jonesPoly.
func multiply(a, b uint64) (product uint64) {
	for ; a != 0; a <<= 1 {
		product ^= b & -(a >> 63)
		b = b>>1 ^ jonesPoly&-(b&1)
	}
	return product
}
