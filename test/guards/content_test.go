package guards

import "testing"

func TestMemoryIsNotTakenForContent(t *testing.T) {
	s := start(t, "rules: {big_read: {max_bytes: 512KiB}}")
	s.fill("stream", "s", 20_000)
	s.fill("zset", "z", 140_000)
	s.admin("XGROUP CREATE s g 0 ; XREADGROUP GROUP g c STREAMS s > ; XTRIM s MAXLEN 1000 ; ZREMRANGEBYRANK z 100 -1")
	s.expect("XRANGE s - + ; ZRANGE z 0 -1", array(1000), array(100))
}

func TestEmptyStreamWithManyPendingEntriesIsGuarded(t *testing.T) {
	s := start(t, "")
	s.fill("stream", "s", limit+1)
	s.admin("XGROUP CREATE s g 0 ; XREADGROUP GROUP g c STREAMS s > ; XTRIM s MAXLEN 0")
	s.expect("COPY s d ; XINFO STREAM s FULL COUNT 0 ; XRANGE s - + ; DEL s", refused, refused, array(0), ":1")
	s.wantCalls("unlink", 1)
}
