package compat

import "testing"

func TestConnectionState(t *testing.T) {
	scripts(t, map[string]string{
		"SELECT holds for one client, once Redis accepts it": `
			a: SET k zero ; SELECT 1 ; SET k one ; GET k => one
			b: GET k => zero
			a: SELECT 99 ; GET k ; SELECT -1 ; SELECT 01 ; SELECT +2 ; SELECT x ; SELECT ; SELECT 2 3 ; GET k => one
			b: select 1 ; GET k ; SELECT 0 ; GET k ; SELECT 1 ; SELECT 1 ; GET k
			a: EVAL "redis.call('select', 0) return redis.call('get', 'k')" 0 ; GET k => one
			a: MOVE k 2 ; SWAPDB 1 2 ; GET k => one`,
		"HELLO sets the protocol and the name": `
			a: HSET h f v ; HELLO ; HGETALL h ; HELLO 3 ; HGETALL h ; GET none ; HELLO => %1
			b: HGETALL h ; GET none => $-1
			a: HELLO 4 ; HELLO 1 ; HELLO x ; HELLO 2 NONSENSE ; HELLO 2 AUTH ; HELLO 2 SETNAME ; GET none => NOPROTO
			a: HELLO 2 SETNAME "a b" ; CLIENT GETNAME ; GET none
			a: hello 2 setname first ; CLIENT GETNAME ; GET none => first
			b: HELLO 3 SETNAME one SETNAME two ; CLIENT GETNAME => two
			c: HELLO 3 SETNAME early NONSENSE ; CLIENT GETNAME ; GET none
			d: SELECT 3 ; SET k three ; HELLO 3 ; GET k => three`,
		"names and library labels": `
			a: CLIENT GETNAME ; CLIENT SETNAME worker ; CLIENT GETNAME => worker
			b: CLIENT GETNAME ; HELLO 3 ; CLIENT GETNAME
			a: CLIENT SETNAME "a b" ; CLIENT SETNAME "a\nb" ; CLIENT SETNAME "\xff" ; CLIENT GETNAME => worker
			a: CLIENT SETNAME ; CLIENT SETNAME a b ; CLIENT GETNAME x ; CLIENT ; CLIENT NONSENSE
			a: CLIENT SETINFO LIB-NAME lib ; CLIENT SETINFO lib-ver 1.0 ; CLIENT SETINFO lib-name "a b" ; CLIENT SETINFO colour red ; CLIENT SETINFO
			a: CLIENT MAINT_NOTIFICATIONS ON moving-endpoint-type internal-ip => -ERR
			a: WATCH k ; CLIENT GETNAME ; CLIENT SETNAME watcher ; UNWATCH ; CLIENT GETNAME => watcher
			a: MULTI ; CLIENT GETNAME ; CLIENT SETNAME queued ; CLIENT GETNAME ; EXEC ; CLIENT GETNAME => queued
			b: MULTI ; CLIENT GETNAME ; EXEC ; WATCH k ; CLIENT GETNAME ; UNWATCH
			a: MULTI ; CLIENT SETNAME dropped ; DISCARD ; CLIENT GETNAME => queued
			a: CLIENT SETNAME "" ; CLIENT GETNAME => $-1`,
		"RESET clears everything": `
			a: SET k zero ; HELLO 3 SETNAME old ; SELECT 1 ; RESET ; GET k ; GET none ; CLIENT GETNAME => +RESET
			a: RESET now
			a: WATCH k ; MULTI ; SET k queued ; RESET ; EXEC ; GET k => zero
			b: SET k changed
			a: MULTI ; GET k ; EXEC => changed
			a: SUBSCRIBE news ; PSUBSCRIBE n* ; RESET ; GET k
			b: PUBLISH news late => :0
			a: HELLO 3 ; CLIENT TRACKING ON ; GET k ; RESET
			b: SET k again
			a: CLIENT REPLY OFF ; PING ; RESET ; PING => PONG
			a: CLIENT REPLY SKIP ; RESET ; PING
			a: MONITOR ; RESET ; GET k => again`,
		"QUIT answers last, and what follows never runs": `
			a: SET k 1 ; HGETALL h ; QUIT ; SET k 2 => <closed>
			b: quit with arguments => <closed>
			c: MULTI ; SET k 3 ; QUIT ; EXEC => <closed>
			d: SUBSCRIBE news ; QUIT => <closed>
			e: WATCH k ; QUIT => <closed>
			f: BLPOP q 0 ; QUIT
			g: RPUSH q job ; GET k`,
		"sticky flags stay with their client": `
			a: CLIENT NO-EVICT ON ; CLIENT NO-TOUCH ON ; CLIENT CAPA redirect ; SET k v
			b: READONLY ; GET k ; READWRITE ; ASKING ; GET k
			c: CLIENT GETREDIR ; CLIENT TRACKINGINFO ; CLIENT CACHING YES ; ACL WHOAMI => default`,
		"unknown commands get the server's own words": `
			a: NONSENSE ; nonsense with "odd\r\nargs" ; "" ; CONFIG NONSENSE ; OBJECT ; GET ; PING => +PONG
			a: JSON.GET doc ; SET k v ; GET k
			a: KEYS ; DEL ; HGETALL ; HGETALL a b ; LRANGE l 0 ; LRANGE l x y ; SCAN 0 COUNT x ; SCAN 0 COUNT 0 ; HGETALL k => WRONGTYPE`,
	})
}

func TestServerConditions(t *testing.T) {
	scripts(t, map[string]string{
		"out of memory": `
			a: HSET h f v ; SET k v ; CONFIG SET maxmemory 1
			b: SET k w ; HGETALL h ; DEL k ; MULTI ; SET k w ; EXEC ; GET k => OOM
			b: MULTI ; HGETALL h ; DEL h ; EXEC
			c: MULTI
			c: DEL h
			c: EXEC ; PING => PONG`,
		"too few replicas": `
			a: MULTI ; SET k v
			server: CONFIG SET min-replicas-to-write 1
			a: EXEC ; GET k => NOREPLICAS
			b: DEL k ; MULTI ; DEL k ; EXEC ; HGETALL h => NOREPLICAS`,
	})
}

func TestRenamedCommands(t *testing.T) {
	scripts(t, map[string]string{
		"are unknown under their old names, and work under their new": `
			a: KEYS * ; MULTI ; KEYS * ; EXEC ; MEMORY USAGE k ; CLIENT SETNAME x ; CLIENT GETNAME ; CLIENT REPLY OFF ; CLIENT LIST ; PING => PONG
			a: HELLO 2 SETNAME app ; HSET h f v ; HGETALL h ; WATCH k ; UNWATCH ; DEL h => :1
			b: POP q 0
			a: RPUSH q job`,
	}, "--rename-command", "KEYS", "", "--rename-command", "MEMORY", "", "--rename-command", "CLIENT", "", "--rename-command", "BLPOP", "POP")
}

func TestClientReply(t *testing.T) {
	scripts(t, map[string]string{
		"OFF and ON": `
			a: CLIENT REPLY OFF ; INCR n ; NONSENSE ; HGETALL n ; DEL none ; CLIENT GETNAME
			b: GET n => 1
			a: SELECT 1 ; INCR n ; MULTI ; INCR n ; EXEC
			a: CLIENT REPLY SKIP ; PING ; INCR n
			a: CLIENT REPLY ON ; GET n => 3
			a: CLIENT REPLY ON ; CLIENT REPLY ; CLIENT REPLY MAYBE ; CLIENT REPLY ON x ; PING`,
		"SKIP covers one command": `
			a: CLIENT REPLY SKIP ; INCR n ; INCR n => :2
			a: CLIENT REPLY SKIP ; NONSENSE ; CLIENT REPLY SKIP ; CLIENT REPLY SKIP ; INCR n ; INCR n => :4
			a: CLIENT REPLY SKIP ; CLIENT REPLY ON ; PING
			a: CLIENT REPLY SKIP ; HGETALL h ; CLIENT REPLY SKIP ; SELECT 1 ; GET n
			a: CLIENT REPLY SKIP ; MULTI ; INCR n ; EXEC
			a: raw "CLIENT REPLY SKIP\r\n\r\nPING\r\n" => PONG
			a: raw "CLIENT REPLY SKIP\r\n*0\r\nPING\r\n" => PONG`,
		"subscriptions are heard under OFF": `
			a: HELLO 3 ; CLIENT REPLY OFF ; SUBSCRIBE news
			b: PUBLISH news hello => :1
			a: UNSUBSCRIBE ; CLIENT REPLY ON ; PING => PONG`,
		"invalidations are heard under OFF": `
			a: HELLO 3 ; CLIENT TRACKING ON ; CLIENT REPLY OFF ; GET k ; INCR done
			b: SET k v
			a: CLIENT REPLY ON ; PING => PONG`,
		"a muted blocking call": `
			a: CLIENT REPLY SKIP ; BLPOP q 0 ; PING
			b: RPUSH q job`,
	})
}

func TestReplies(t *testing.T) {
	scripts(t, map[string]string{
		"every RESP type": `
			a: DEBUG PROTOCOL string ; DEBUG PROTOCOL double ; DEBUG PROTOCOL bignum ; DEBUG PROTOCOL null ; DEBUG PROTOCOL attrib ; DEBUG PROTOCOL map ; PING
			a: HELLO 3 ; DEBUG PROTOCOL double ; DEBUG PROTOCOL bignum ; DEBUG PROTOCOL null ; DEBUG PROTOCOL set ; DEBUG PROTOCOL map ; PING
			a: DEBUG PROTOCOL verbatim ; DEBUG PROTOCOL true ; DEBUG PROTOCOL false ; DEBUG PROTOCOL array ; PING => txt:
			a: DEBUG PROTOCOL attrib ; PING => |1
			a: MULTI ; DEBUG PROTOCOL attrib ; PING ; EXEC ; PING => |1
			a: DEBUG PROTOCOL push ; PING => >2
			b: PING`,
		"binary keys and values": `
			a: SET "k\x00\r\n" "+OK\r\n$5\r\n\x00\xff" ; GET "k\x00\r\n" ; SET "" "" ; GET "" ; MGET "" none "k\x00\r\n"`,
		"scripts": `
			a: SCRIPT LOAD "return {1, 'two', {3, {}}, false, redis.error_reply('NESTED error')}" ; EVALSHA ffffffffffffffffffffffffffffffffffffffff 0 => NOSCRIPT
			a: EVAL "return {1, 'two', {3, {}}, false, redis.error_reply('NESTED error')}" 0 ; EVAL "error(" 0 ; SCRIPT KILL
			a: EVAL "local t = {} for i = 1, 500 do t = {t} end return t" 0 ; PING => PONG
			a: HELLO 3 ; EVAL "redis.setresp(3) return {{map = {a = 1}}, {set = {b = true}}, {double = 1.5}, true}" 0 => %1`,
		"functions": `
			a: FUNCTION LOAD "#!lua name=lib\nredis.register_function('put', function(k, a) return redis.call('set', k[1], a[1]) end)"
			b: FCALL put 1 k v ; FCALL_RO put 1 k w ; GET k ; FUNCTION KILL ; FUNCTION DELETE lib ; FCALL put 1 k v`,
		"values larger than any buffer": `
			a: SETRANGE big 3000000 end ; GET big ; PING ; GET big ; MULTI ; GET big ; EXEC => end
			b: PING`,
	})
}
