package env

import "github.com/respguard/respguard/proxy/upstream"

// Cause is why the proxy closes a client. It labels a metric and a log line.
type Cause string

// The causes. docs/operations.md explains each.
const (
	CauseLinkLost     Cause = "link_lost"
	CauseUnreachable  Cause = "upstream_unreachable"
	CauseDescriptors  Cause = "out_of_descriptors"
	CauseRejected     Cause = "login_rejected"
	CauseRevoked      Cause = "login_revoked"
	CauseProtocol     Cause = "protocol_error"
	CauseHTTP         Cause = "http_request"
	CauseProtected    Cause = "protected_mode"
	CauseClientBuffer Cause = "client_buffer"
	CauseTotalBuffer  Cause = "total_buffer"
	CausePanic        Cause = "panic"
)

// CauseOfNoLink is the cause for a client that could get no link because of err.
func CauseOfNoLink(err error) Cause {
	if upstream.IsOutOfDescriptors(err) {
		return CauseDescriptors
	}
	return CauseUnreachable
}
