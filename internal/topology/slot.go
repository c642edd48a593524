package topology

import "bytes"

// SlotCount is the number of hash slots in a Cluster.
const SlotCount = 16384

// crcTables[n][b] is the CRC-16/XMODEM of the byte b followed by n zero bytes.
// With them Slot takes several bytes a step, in look-ups that do not wait for
// each other.
var crcTables = func() (tables [8][256]uint16) {
	const polynomial = 0x1021
	for b := range 256 {
		crc := uint16(b) << 8
		for n := range tables {
			for range 8 {
				crc = crc<<1 ^ polynomial*(crc>>15)
			}
			tables[n][b] = crc
		}
	}
	return tables
}()

// Slot returns the Cluster hash slot of a key or a shard channel.
func Slot(key []byte) int {
	k, t := HashTag(key), &crcTables
	var crc uint16
	for ; len(k) >= 8; k = k[8:] {
		crc = t[7][k[0]^byte(crc>>8)] ^ t[6][k[1]^byte(crc)] ^ t[5][k[2]] ^ t[4][k[3]] ^
			t[3][k[4]] ^ t[2][k[5]] ^ t[1][k[6]] ^ t[0][k[7]]
	}
	if len(k) >= 4 {
		crc = t[3][k[0]^byte(crc>>8)] ^ t[2][k[1]^byte(crc)] ^ t[1][k[2]] ^ t[0][k[3]]
		k = k[4:]
	}
	for _, b := range k {
		crc = crc<<8 ^ t[0][b^byte(crc>>8)]
	}
	return int(crc % SlotCount)
}

// HashTag returns the part of a key that decides where it lives: the text
// between its first '{' and the next '}' if there is any, or else all of it.
func HashTag(key []byte) []byte {
	if open := bytes.IndexByte(key, '{'); open >= 0 {
		if size := bytes.IndexByte(key[open+1:], '}'); size > 0 {
			return key[open+1 : open+1+size]
		}
	}
	return key
}
