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
	var input Input
	var want []byte
	for step := range 2000 {
		size := random.IntN(1 << random.IntN(19))
		if random.IntN(2) == 0 && len(want) < 4*MaxFrontBytes || len(want) <= MaxFrontBytes && step > 1000 {
			data := make([]byte, size)
			_, _ = source.Read(data)
			switch random.IntN(3) {
			case 0:
				queue.Write(&pool, data)
			case 1:
				queue.Share(&pool, data)
			default:
				var other Queue
				other.Write(&pool, append([]byte("dropped"), data...))
				other.Discard(&pool, len("dropped"))
				other.MoveTo(&pool, &queue)
			}
			input.Write(&pool, data)
			want = append(want, data...)
		} else {
			size = min(size, len(input.Front()))
			queue.Discard(&pool, size)
			input.Discard(&pool, size)
			want = want[size:]
		}
		front := bytes.Join(queue.Pieces(make([][]byte, 0, 3)), nil)
		if queue.Len() != len(want) || input.Len() != len(want) || !bytes.HasPrefix(want, input.Front()) || len(input.Front()) < min(len(want), MaxFrontBytes) ||
			!bytes.HasPrefix(want, front) || len(want) > 0 && len(queue.First()) == 0 {
			t.Fatalf("with %d bytes held, the queue has %d and the input %d, or other ones", len(want), queue.Len(), input.Len())
		}
	}
	if all := queue.Concat(5); !bytes.Equal(all, want) || cap(all) < len(want)+5 {
		t.Errorf("Concat gave %d of %d bytes, with room for %d", len(all), len(want), cap(all))
	}
	drained := queue.Take(&pool)
	pool.Put(drained)
	input.Reset(&pool)
	if !bytes.Equal(drained, want) || pool.InUse() != 0 {
		t.Errorf("drained %d of %d bytes, and %d are still in use", len(drained), len(want), pool.InUse())
	}
	if pool.Trim(); pool.Spare() != 0 {
		t.Errorf("%d spare bytes after Trim", pool.Spare())
	}
}
