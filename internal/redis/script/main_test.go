package script

import (
	"flag"
	"testing"
)

// TestMain seeds the property tests. The command line can still pick another seed.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	m.Run()
}
