# respguard's settings, each at its default. Keep only the lines that you change.
# Test a file with `respguard check --config FILE`. docs/configuration.md has the details.

# ---- Read once, at start-up ----

listen: 127.0.0.1:6380      # host:port or unix:///path, or a list of them
upstream: 127.0.0.1:6379    # or redis://, rediss://, unix://, redis+sentinel://host:port/name
admin: 127.0.0.1:9380       # dashboard, metrics and health checks; or off
admin_token: ""             # if set, needed to see key and client names there
threads: auto               # event loops; auto is the CPUs available
sharing: true               # false: every client gets a connection of its own to Redis
takeover: false             # true: take these addresses over from a respguard with another upstream
redact_keys: false          # show cart:* in place of cart:42
pprof: false                # serve Go's profiles under /debug/pprof/

tls:                        # to clients
  cert: ""
  key: ""
  client_ca: ""             # if set, clients must show a certificate that it signed

upstream_tls:               # to Redis: on with rediss://, or when any field is set
  ca: ""                    # empty: the system's roots
  cert: ""
  key: ""
  server_name: ""           # empty: the host that is dialled

sentinel:                   # to the sentinels themselves
  username: ""
  password: ""
  tls: false
  ca: ""
  cert: ""
  key: ""
  server_name: ""

cluster:
  announce: ""              # what cluster clients are told; empty: the address that they dialled

mirror:                     # copy traffic to a second Redis
  address: off
  percent: 100
  traffic: all              # or reads, writes
  queue_bytes: 64MiB
  tls: {ca: "", cert: "", key: "", server_name: ""}

# ---- Reloaded on SIGHUP, and when this file changes ----

mode: enforce               # observe: same decisions and logs, nothing refused or rewritten
merge_reads: true           # clients that ask for the same large read at once share one reply

big:                        # above these a key is big: logged and reported
  string_bytes: 10KiB
  elements: 10000

rules:                      # every rule also takes the actions log and off
  keys:
    action: block           # or paginate: answered from SCAN steps
  big_read:
    action: block           # or paginate
    max_elements: 10000
    max_bytes: 16MiB
  big_del:
    action: unlink          # or always: every DEL as UNLINK, unprobed
    max_elements: 0         # 0: as big.elements
    max_bytes: 0            # 0: as big.string_bytes
  big_value:
    action: log             # or block: oversized writes
    max_bytes: 1MiB
  big_write:
    action: log             # or block; gradual: range removals run in small steps, and the rest is refused
    max_elements: 10000
    max_bytes: 16MiB
  slow:
    action: log             # or block: the same command on the same key is refused for a minute
    max_time: 20ms
  denied:
    action: block
    commands: []            # such as [FLUSHALL, CONFIG SET]
  paginate_max_bytes: 128MiB # the largest reply that paginate assembles

limits:
  max_clients: 50000
  client_buffer: 640MiB     # a client that makes the proxy hold more is closed
  total_buffer: 2GiB        # past this, the client that holds the most is closed
  max_bulk_bytes: 512MiB    # one argument; keep it at or below Redis's proto-max-bulk-len

timeouts:
  connect: 2s
  hold: 3s                  # how long unsent commands wait for Redis to come back
  reply: 30s                # 0: no limit. Blocking commands and subscribers never have one
  shutdown: 10s

trust_remote_clients: false # true: remote clients get what Redis gives only to local ones

log:
  level: info               # or debug, warn, error
  format: auto              # console on a terminal, json elsewhere. Needs a restart

exemptions:
#  - rule: big_read
#    key: "config:*"        # also: command, user, client_name, cidr, db
#    max_elements: 50000    # with this or max_bytes the limit is raised; without, lifted
#    until: 2030-12-31      # optional
#    reason: read once at start-up

throttles:
#  - key: "feed:*"          # also: command, user, client_name, cidr, db, until
#    per_second: 100        # or bytes_per_second: 20MiB, by replies. 0 refuses at once
#    reason: until the release that caches it
