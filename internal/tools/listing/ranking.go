package listing

import (
	"bufio"
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
)

const (
	// rankingBudget is the memory for big keys. More go to a temporary file.
	rankingBudget = 6 << 20
	// maxRuns bounds the buffers that a merge needs. At that many, they become one.
	maxRuns = 64
	// rankedSize is that of a ranked, less its name.
	rankedSize = 96
)

// ranked is a big key. Its fields are exported for gob.
type ranked struct {
	Name, Type      string
	DB, Shard       int
	Elements, Bytes int64
	TTL             TTL
	JSON            bool
}

// size guesses where a server tells no bytes, so that a huge collection does
// not rank below every string.
func (k *ranked) size() int64 {
	const bytesPerElement = 16
	if k.Bytes == 0 {
		return k.Elements * bytesPerElement
	}
	return k.Bytes
}

func largestFirst(a, b *ranked) int {
	if a.size() != b.size() {
		return cmp.Compare(b.size(), a.size())
	}
	if a.Elements != b.Elements {
		return cmp.Compare(b.Elements, a.Elements)
	}
	return cmp.Or(cmp.Compare(a.DB, b.DB), cmp.Compare(a.Name, b.Name))
}

// ranking sorts any number of big keys: an external merge sort whose last run
// stays in memory.
type ranking struct {
	top    int // 0 for all
	budget int
	bytes  int64 // of every key added, listed or not

	held     []*ranked
	heldSize int
	spill    *os.File
	runEnds  []int64
	err      error // the first that spill gave
}

func (r *ranking) add(key ranked) {
	r.bytes += key.Bytes
	r.held = append(r.held, &key)
	r.heldSize += rankedSize + len(key.Name)
	if r.heldSize < r.budget {
		return
	}
	r.sort()
	if r.heldSize < r.budget/2 {
		return
	}
	switch {
	case r.err != nil:
	case len(r.runEnds) < maxRuns:
		r.err = r.writeRun(slices.Values(r.held))
	default:
		var merged ranking
		err := merged.writeRun(r.all)
		r.close()
		r.spill, r.runEnds, r.err = merged.spill, merged.runEnds, cmp.Or(r.err, err)
	}
	r.held, r.heldSize = nil, 0
}

// sort orders the held keys, and drops those that top rules out.
func (r *ranking) sort() {
	slices.SortFunc(r.held, largestFirst)
	if r.top == 0 || len(r.held) <= r.top {
		return
	}
	for _, key := range r.held[r.top:] {
		r.heldSize -= rankedSize + len(key.Name)
	}
	r.held = slices.Delete(r.held, r.top, len(r.held))
}

func (r *ranking) writeRun(keys iter.Seq[*ranked]) (err error) {
	if r.spill == nil {
		if r.spill, err = os.CreateTemp("", "respguard-keys-"); err != nil {
			return err
		}
		// Without a name, it cannot outlive the process.
		if err := os.Remove(r.spill.Name()); err != nil {
			return err
		}
	}
	out := bufio.NewWriter(r.spill)
	encoder := gob.NewEncoder(out)
	for key := range keys {
		if err := encoder.Encode(key); err != nil {
			return err
		}
	}
	if err := out.Flush(); err != nil {
		return err
	}
	end, err := r.spill.Seek(0, io.SeekCurrent)
	r.runEnds = append(r.runEnds, end)
	return err
}

// run is a sorted sequence: head, then whatever next returns until nil.
type run struct {
	head *ranked
	next func() *ranked
}

// all yields the keys, largest first. Afterwards the caller checks failure.
func (r *ranking) all(yield func(*ranked) bool) {
	r.sort()
	var runs []run // by head, smallest first
	advance := func(next func() *ranked) {
		if head := next(); head != nil {
			i, _ := slices.BinarySearchFunc(runs, head, func(r run, key *ranked) int { return largestFirst(key, r.head) })
			runs = slices.Insert(runs, i, run{head, next})
		}
	}
	held := r.held
	advance(func() (key *ranked) {
		if len(held) > 0 {
			key, held = held[0], held[1:]
		}
		return key
	})
	var start int64
	for _, end := range r.runEnds {
		advance(r.readRun(start, end))
		start = end
	}
	for count := 0; len(runs) > 0 && (r.top == 0 || count < r.top); count++ {
		largest := runs[len(runs)-1]
		runs = runs[:len(runs)-1]
		if !yield(largest.head) {
			return
		}
		advance(largest.next)
	}
}

func (r *ranking) readRun(start, end int64) func() *ranked {
	decoder := gob.NewDecoder(io.NewSectionReader(r.spill, start, end-start))
	return func() *ranked {
		key := new(ranked)
		if err := decoder.Decode(key); err != nil {
			if !errors.Is(err, io.EOF) {
				r.err = cmp.Or(r.err, err)
			}
			return nil
		}
		return key
	}
}

func (r *ranking) failure() error {
	if r.err == nil {
		return nil
	}
	return fmt.Errorf("sorting so many big keys needs a temporary file (set TMPDIR, or use --top): %w", r.err)
}

func (r *ranking) close() {
	if r.spill != nil {
		_ = r.spill.Close() // nothing in it is wanted any more
	}
}
