# The strict policy: Redis stays responsive, and applications pay for it with slower calls and refusals.
# Try it with `mode: observe` first. docs/stalls.md measures it.
#
# Overwrites and expiry of big keys can be cured only on the server, so run this once:
#   respguard check --fix --config no-stall.yml

mode: enforce

rules:
  # KEYS is answered from SCAN steps. It takes longer, and may miss keys that come or go meanwhile.
  # Inside MULTI or a script it is refused.
  keys: {action: paginate}

  # A big read is answered from small steps. It takes longer, and the proxy holds the whole reply.
  # It is refused if it has no steps, as with SORT and SUNION, or if an ordered key keeps changing.
  big_read: {action: paginate}

  # A big range removal runs in small steps, so other clients can see it half done.
  # Other big writes, such as LREM, BITOP and a wide SADD, are refused: the application must split them.
  big_write: {action: gradual}

  # A write above 1 MiB is refused. A cache that ignores errors then misses on that key every time.
  big_value: {action: block}

  # After a command has run for more than 20 ms, it is refused on that key for a minute, for every client.
  # A server that is short of CPU can make a harmless command that slow.
  slow: {action: block}
