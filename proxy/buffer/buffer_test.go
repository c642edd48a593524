package buffer

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"sync"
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

func TestEqualBytesAreHeldOnce(t *testing.T) {
	data := make([]byte, 40*chunkBytes+5)
	_, _ = rand.NewChaCha8([32]byte{2}).Read(data)
	var pool Pool
	queues := make([]Queue, 10)
	for i := range queues {
		var arriving Queue
		data[len(data)/2] = byte(i % 2)
		for piece := range slices.Chunk(data, 1000+i*30_000) {
			arriving.Write(&pool, piece)
			arriving.MoveChunksTo(&pool, &queues[i])
		}
		arriving.MoveTo(&pool, &queues[i])
	}
	if held := pool.InUse(); held > len(data)+3*chunkBytes {
		t.Errorf("%d bytes are held for ten times %d", held, len(data))
	}

	// Each copy is read on a loop of its own, while the first one reuses what it can.
	copies, others := queues[0].Copies(4), make([]Pool, 4)
	want := queues[0].Concat(0)
	var readers sync.WaitGroup
	for i := range others {
		readers.Go(func() {
			mine := copies.Take()
			var got []byte
			mine.Drain(&others[i], func(piece []byte) { got = append(got, piece...) })
			if !bytes.Equal(got, want) {
				t.Errorf("copy %d differs", i)
			}
		})
	}
	for i := range queues {
		data[len(data)/2] = byte(i % 2)
		if !bytes.Equal(queues[i].Concat(0), data) {
			t.Errorf("queue %d differs", i)
		}
		queues[i].Reset(&pool)
		queues[i].Write(&pool, make([]byte, len(data)))
		queues[i].Reset(&pool)
	}
	readers.Wait()
	held := pool.InUse()
	for i := range others {
		held += others[i].InUse()
	}
	if held != 0 {
		t.Errorf("%d bytes are still in use", held)
	}
}
