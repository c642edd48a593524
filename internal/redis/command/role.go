package command

// Role says how the proxy treats the connection that a command runs on.
type Role uint8

// The roles.
const (
	RolePlain     Role = iota // one reply, no connection state: shareable
	RoleBlocking              // may wait for data; see Spec.Blocks
	RoleExclusive             // needs a dedicated link for this one call, with no time limit
	RoleSticky                // needs a dedicated link for good
	RoleReadMode              // READONLY, READWRITE, ASKING
	RoleUnknown               // not in the table
	RoleNulName               // a NUL in its name, which Redis may take for another command
	RoleHTTP                  // the start of an HTTP request
	RoleAuth
	RoleHello
	RoleSelect
	RoleNoTouch
	RoleReset
	RoleQuit
	RoleMulti
	RoleExec
	RoleDiscard
	RoleWatch
	RoleUnwatch
	RoleSubscribe
	RoleUnsubscribe
	RoleMonitor
	RoleTunnel // replication: its replies cannot be counted
	RoleScriptDebug
	RoleWait
	RoleSetName
	RoleGetName
	RoleSetInfo
	RoleMaintNotifications
	RoleCapabilities // CLIENT CAPA
	RoleReplyMode
	RoleTracking
	RoleClientInfo
	RoleClientList
	RoleClientKill
	RoleClientUnblock
	RoleClientID
	RolePause // CLIENT PAUSE and UNPAUSE
)

var roleNames = [...]string{
	RolePlain: "plain", RoleBlocking: "blocking", RoleExclusive: "exclusive", RoleSticky: "sticky",
	RoleReadMode: "read_mode", RoleUnknown: "unknown", RoleNulName: "nul_name", RoleHTTP: "http",
	RoleAuth: "auth", RoleHello: "hello", RoleSelect: "select", RoleNoTouch: "no_touch", RoleReset: "reset", RoleQuit: "quit",
	RoleMulti: "multi", RoleExec: "exec", RoleDiscard: "discard", RoleWatch: "watch", RoleUnwatch: "unwatch",
	RoleSubscribe: "subscribe", RoleUnsubscribe: "unsubscribe", RoleMonitor: "monitor", RoleTunnel: "tunnel",
	RoleScriptDebug: "script_debug", RoleWait: "wait", RoleSetName: "set_name", RoleGetName: "get_name",
	RoleSetInfo: "set_info", RoleMaintNotifications: "maint_notifications", RoleCapabilities: "capabilities", RoleReplyMode: "reply_mode",
	RoleTracking: "tracking", RoleClientInfo: "client_info", RoleClientList: "client_list",
	RoleClientKill: "client_kill", RoleClientUnblock: "client_unblock", RoleClientID: "client_id", RolePause: "pause",
}

// String returns the role's name, fit for a metric label.
func (r Role) String() string { return roleNames[r] }

// Spread says how a command runs on a Cluster.
type Spread uint8

// The ways to run on a Cluster.
const (
	SpreadSlot       Spread = iota // by its keys, or on any node if it has none
	SpreadSplitList                // split by slot; the replies' items are put back in order
	SpreadSplitPairs               // key and value pairs, split by slot
	SpreadSplitSum                 // split by slot; the replies are added
	SpreadAllSum                   // every primary; the replies are added
	SpreadAllSame                  // every primary; they answer alike
	SpreadAllAnd                   // every primary; an item is 1 if it is 1 everywhere
	SpreadAllAny                   // every primary; the first reply that is neither error nor null
	SpreadAllUnion                 // every primary; the replies' items are merged
	SpreadAllCounts                // every primary; name and count pairs are added
	SpreadScan                     // one primary after another
	SpreadBySlotArg                // by the slot that is its third word
	SpreadClusterSlots
	SpreadClusterShards
	SpreadClusterNodes
	SpreadClusterInfo
	SpreadClusterMyID
	SpreadClusterReplicas
	SpreadUnsupported // would change or reveal the real topology
)
