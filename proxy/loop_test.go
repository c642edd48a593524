package proxy

import (
	"errors"
	"os"
	"testing"

	gneterrors "github.com/panjf2000/gnet/v2/pkg/errors"
	"github.com/panjf2000/gnet/v2/pkg/netpoll"
)

// eventCounter never reads, so its descriptor is reported by every poll.
type eventCounter int

func (c *eventCounter) onEvent(netpoll.IOEvent, netpoll.IOFlags) { *c++ }

func TestSocketsArePolledBetweenTurnsOfLongWork(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	l, err := newLoop(&Server{})
	must(err)
	defer l.close()
	reader, writer, err := os.Pipe()
	must(err)
	defer func() { must(errors.Join(reader.Close(), writer.Close())) }()
	_, err = writer.WriteString("x")
	must(err)
	var polls eventCounter
	must(l.watch(&netpoll.PollAttachment{FD: int(reader.Fd())}, &polls, false))

	turnsLeft := 100
	var turn func()
	turn = func() {
		turnsLeft--
		l.After(0, turn)
	}
	l.After(0, turn)
	err = l.poller.Polling(func(fd int, event netpoll.IOEvent, flags netpoll.IOFlags) error {
		if turnsLeft == 0 {
			return gneterrors.ErrEngineShutdown
		}
		l.handlers[fd].onEvent(event, flags)
		return nil
	})
	if !errors.Is(err, gneterrors.ErrEngineShutdown) || polls < 99 {
		t.Errorf("another socket was served %d times during 100 turns; the loop ended with %v", polls, err)
	}
}
