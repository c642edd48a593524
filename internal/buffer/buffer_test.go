package buffer

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestBuffersKeepOrderAndGiveAllMemoryBack(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	random := rand.New(source)
	var pool Pool
	var queue Queue
	var flat Flat
	var want []byte
	for range 2000 {
		size := random.IntN(1 << random.IntN(19))
		if random.IntN(2) == 0 {
			data := make([]byte, size)
			_, _ = source.Read(data)
			queue.Write(&pool, data)
			flat.Write(&pool, data)
			want = append(want, data...)
		} else {
			size = min(2*size, len(want))
			queue.Discard(&pool, size)
			flat.Discard(&pool, size)
			want = want[size:]
		}
		front := bytes.Join(queue.Pieces(make([][]byte, 0, 3)), nil)
		if queue.Len() != len(want) || !bytes.Equal(flat.Bytes(), want) || !bytes.HasPrefix(want, front) || len(want) > 0 && len(queue.First()) == 0 {
			t.Fatalf("with %d bytes held, the queue has %d and the flat buffer %d, or other ones", len(want), queue.Len(), flat.Len())
		}
	}
	var drained []byte
	queue.Drain(&pool, func(p []byte) { drained = append(drained, p...) })
	flat.Reset(&pool)
	if !bytes.Equal(drained, want) || pool.InUse() != 0 {
		t.Errorf("drained %d of %d bytes, and %d are still in use", len(drained), len(want), pool.InUse())
	}
	if pool.Trim(); pool.Spare() != 0 {
		t.Errorf("%d spare bytes after Trim", pool.Spare())
	}
}
