package resp

// Replies that the proxy gives in Redis's place. They must not be changed.
var (
	OK     = []byte("+OK\r\n")
	Queued = []byte("+QUEUED\r\n")
)

// Null returns a missing string in the given protocol.
func Null(protocol int) []byte { return null(protocol, "$-1\r\n") }

// NullArray returns a missing array in the given protocol.
func NullArray(protocol int) []byte { return null(protocol, "*-1\r\n") }

func null(protocol int, inRESP2 string) []byte {
	if protocol == 3 {
		return []byte("_\r\n")
	}
	return []byte(inRESP2)
}
