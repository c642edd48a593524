package cluster

import (
	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
)

// CrossSlotReply is Redis's error for keys that must be in one slot, and are not. It must not be changed.
var CrossSlotReply = []byte("-CROSSSLOT Keys in request don't hash to the same slot\r\n")

// UnsupportedReply is the error for a command that cannot be made to work as on one server, at a place such as "on a Cluster".
func UnsupportedReply(spec *command.Spec, where string) []byte {
	return redcon.AppendError(nil, "ERR "+spec.Name+" is not supported "+where+" behind respguard")
}
