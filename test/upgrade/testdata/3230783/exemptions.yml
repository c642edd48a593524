# These let through what was or would be blocked up to 2027-01-04T19:48:32Z.
# Each lets Redis stall again: narrow it with client_name, max_elements or until.
exemptions:
  - rule: "big_read"
    command: "SMEMBERS"
    key: " =bin*\n"
    user: "default"
    db: 0
    reason: "1 hit from shop, up to 200 elements"
  - rule: "big_read"
    command: "LRANGE"
    key: "a,\"b\" é"
    user: "default"
    db: 0
    reason: "1 hit from shop, up to 200 elements"
  - rule: "big_read"
    command: "ZRANGE"
    key: "board"
    user: "default"
    db: 3
    reason: "1 hit from shop, up to 200 elements"
  - rule: "big_read"
    command: "HGETALL"
    key: "cart:42"
    user: "default"
    db: 0
    reason: "1 hit from shop, up to 200 elements"
  - rule: "keys"
    command: "KEYS"
    key: "cart:\\*"
    user: "default"
    db: 0
    reason: "1 hit from shop"
  - rule: "big_read"
    command: "XRANGE"
    key: "events"
    user: "default"
    db: 0
    reason: "1 hit from shop, up to 200 elements"
