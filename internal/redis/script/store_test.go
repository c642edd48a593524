package script

import (
	"bytes"
	"fmt"
	"strings"
	"sync"
	"testing"
)

func numbered(n int) []byte { return fmt.Appendf(nil, "return %d", n) }

func digitsOf(s *Script) []byte { return []byte(s.ID.String()) }

func TestParseID(t *testing.T) {
	const digits = "e0e1f9fabfc9d4800c877a703b823ac0578ff8db" // as SCRIPT LOAD names "return 1"
	for text, want := range map[string]bool{
		digits: true, strings.ToUpper(digits): true, digits[2:]: false, digits + "00": false, digits[1:] + "g": false,
	} {
		if id, ok := ParseID([]byte(text)); ok != want || ok && id != Parse(numbered(1)).ID {
			t.Errorf("%s gives %v, %v", text, id, ok)
		}
	}
}

func TestCacheSeesAScriptOnceItIsParsed(t *testing.T) {
	var store Store
	cache, s := NewCache(&store), Parse(numbered(1))
	expect := func(want *Script) {
		t.Helper()
		if cache.ByID(digitsOf(s)) != want || cache.ByID(bytes.ToUpper(digitsOf(s))) != want || cache.ByText(s.Text) != want {
			t.Fatalf("the cache does not give %v", want)
		}
	}
	expect(nil)
	text := numbered(1)
	store.Remember(text)
	clear(text)
	if found := store.Find(s.ID); found == nil || found.Parsed || !bytes.Equal(found.Text, s.Text) {
		t.Fatalf("found %+v", found)
	}
	expect(nil)
	store.Add(s)
	expect(s)
	store.Add(unparsed(s.Text))
	expect(s)
}

func TestLookupsDoNotAllocate(t *testing.T) {
	var store Store
	cache, s, other := NewCache(&store), Parse(numbered(1)), Parse(numbered(2))
	store.Add(s)
	known, unknown := digitsOf(s), digitsOf(other)
	allocations := testing.AllocsPerRun(10, func() {
		store.version.Add(1) // so that the cache asks the store
		cache.ByID(known)
		cache.ByID(unknown)
		cache.ByText(s.Text)
		cache.ByText(other.Text)
		store.Remember(s.Text)
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestStoreForgetsWhatIsNotUsed(t *testing.T) {
	for name, c := range map[string]struct{ count, padding int }{
		"by count": {2 * MaxStored, 0},
		"by bytes": {MaxStoredBytes>>20 + 8, 1 << 20},
	} {
		var store Store
		cache, used, idle := NewCache(&store), Parse(numbered(-1)), Parse(numbered(-2))
		store.Add(used)
		store.Add(idle)
		for i := range c.count {
			store.Remember(append(numbered(i), make([]byte, c.padding)...))
			if cache.ByID(digitsOf(used)) != used {
				t.Fatalf("%s: a script in use was forgotten after %d others", name, i)
			}
		}
		if cache.ByID(digitsOf(idle)) != nil || cache.ByText(idle.Text) != nil {
			t.Errorf("%s: an idle script was kept", name)
		}
		count, size := 0, 0
		for _, e := range store.byText.Range {
			count, size = count+1, size+len(e.(*entry).script.Load().Text)
		}
		if count > MaxStored || size > MaxStoredBytes || size != store.bytes {
			t.Errorf("%s: it holds %d scripts of %d bytes, and counts %d bytes", name, count, size, store.bytes)
		}
	}
}

func TestLoopsShareAStore(t *testing.T) {
	var store Store
	var loops sync.WaitGroup
	for range 4 {
		loops.Go(func() {
			cache := NewCache(&store)
			for i := range 300 {
				s := Parse(numbered(i))
				store.Remember(s.Text)
				cache.ByID(digitsOf(s))
				store.Add(s)
				if found := cache.ByID(digitsOf(s)); found == nil || found.ID != s.ID || cache.ByText(s.Text) != found {
					t.Errorf("script %d is found as %+v", i, found)
				}
			}
		})
	}
	loops.Wait()
}

func BenchmarkCache(b *testing.B) {
	var store Store
	cache, s := NewCache(&store), Parse([]byte(costly))
	store.Add(s)
	for name, digits := range map[string][]byte{"ByID hit": digitsOf(s), "ByID miss": digitsOf(Parse(nil))} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				cache.ByID(digits)
			}
		})
	}
	b.Run("ByText", func(b *testing.B) {
		for b.Loop() {
			cache.ByText(s.Text)
		}
	})
}

func BenchmarkBind(b *testing.B) {
	call, request, dst := Parse([]byte(costly)).Calls[0], words(request), make([][]byte, 0, 2)
	for b.Loop() {
		call.Bind(dst, request)
	}
}
