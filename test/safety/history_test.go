//go:build linux

package safety

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/anishathalye/porcupine"

	"github.com/respguard/respguard/test/harness"
)

// list names one of the lists that chaos clients append unique tokens to.
type list struct {
	db  int
	key string
}

// padding is how many elements the list starts with, which no client has appended.
func (l list) padding() int {
	if l.key == hotList {
		return hotPadding
	}
	return 0
}

// access is an append to a list, or a read of it.
type access struct {
	list     list
	token    string   // what was appended; empty for a read
	contents []string // what was read
	length   int      // the list's length after an append

	sent, answered int64 // answered is 0 if the connection closed first
	// pipeline tells which appends were sent together, and so must keep their order.
	pipeline int64
}

// checkList judges the accesses to one list, in the order in which each client sent them, by what it ended up holding.
func checkList(accesses []*access, final []string) error {
	place := map[string]int{}
	for i, token := range final {
		if _, again := place[token]; again {
			return fmt.Errorf("%s was applied twice", token)
		}
		place[token] = i + 1
	}

	var history []porcupine.Operation
	applied, latest := 0, map[int64]int{}
	for _, a := range accesses {
		at, ran := place[a.token]
		switch {
		case ran && at < latest[a.pipeline]:
			return fmt.Errorf("%s overtook an earlier write of its pipeline", a.token)
		case ran:
			applied, latest[a.pipeline] = applied+1, at
		case a.answered == 0:
			continue
		case a.token != "":
			return fmt.Errorf("%s was acknowledged and lost", a.token)
		}
		op := porcupine.Operation{Input: a, Call: a.sent, Return: a.answered}
		if a.answered == 0 {
			op.Return = math.MaxInt64
		}
		history = append(history, op)
	}
	if applied != len(final) {
		return fmt.Errorf("%d of its tokens were not meant for it", len(final)-applied)
	}

	// The list only grows, so its length says what it holds.
	model := porcupine.Model{
		Init: func() any { return 0 },
		Step: func(state, input, _ any) (bool, any) {
			length, a := state.(int), input.(*access)
			if a.token == "" {
				return slices.Equal(a.contents, final[:length]), length
			}
			return place[a.token] == length+1 && (a.answered == 0 || a.length == length+1), length + 1
		},
	}
	if result := porcupine.CheckOperationsTimeout(model, history, harness.Timeout); result != porcupine.Ok {
		return errors.New("porcupine's verdict on linearizability is " + string(result))
	}
	return nil
}

func TestHistoryCheckFindsEachKindOfFault(t *testing.T) {
	t.Parallel()
	a, b := &access{token: "a", length: 1, sent: 1, answered: 2}, &access{token: "b", length: 2, sent: 3, answered: 4}
	unanswered := &access{token: "c", sent: 5}
	for _, c := range []struct {
		want, final string
		accesses    []*access
	}{
		{"<nil>", "a b", []*access{a, b, unanswered}},
		{"<nil>", "a b c", []*access{a, b, unanswered, {contents: []string{"a", "b"}, sent: 6, answered: 7}}},
		{"twice", "a b c c", []*access{a, b, unanswered}},
		{"lost", "a", []*access{a, b}},
		{"overtook", "b a", []*access{a, b}},
		{"not meant", "a b", []*access{a}},
		{"Illegal", "a b", []*access{a, b, {contents: []string{"a"}, sent: 5, answered: 6}}},
		{"Illegal", "a", []*access{{token: "a", length: 2, sent: 1, answered: 2}}},
	} {
		if got := fmt.Sprint(checkList(c.accesses, strings.Fields(c.final))); !strings.Contains(got, c.want) {
			t.Errorf("with %q: got %s, want %s", c.final, got, c.want)
		}
	}
}
