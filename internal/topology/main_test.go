package topology

import (
	"testing"

	"github.com/redis/go-redis/v9/logging"
)

func TestMain(m *testing.M) {
	logging.Disable() // as the binary does: go-redis prints every failed dial
	m.Run()
}
