# Every setting of this release, none at its default.
listen: [127.0.0.1:7380, "unix:///run/respguard.sock"]
upstream: redis+sentinel://app:secret@127.0.0.1:26379/primary
admin: 127.0.0.1:9381
admin_token: token
threads: 3
sharing: false
redact_keys: true
pprof: true
tls: {cert: /tls/proxy.pem, key: /tls/proxy.key, client_ca: /tls/clients.pem}
upstream_tls: {ca: /tls/redis-ca.pem, cert: /tls/redis.pem, key: /tls/redis.key, server_name: redis.test}
sentinel:
  username: watcher
  password: watching
  tls: true
  ca: /tls/sentinel-ca.pem
  cert: /tls/sentinel.pem
  key: /tls/sentinel.key
  server_name: sentinel.test
cluster:
  announce: proxy.test:7380
mirror:
  address: 127.0.0.1:7379
  percent: 12.5
  traffic: reads
  queue_bytes: 8MiB
  tls: {ca: /tls/mirror-ca.pem, cert: /tls/mirror.pem, key: /tls/mirror.key, server_name: mirror.test}
mode: observe
big:
  string_bytes: 20KiB
  elements: 5000
rules:
  keys: paginate
  big_read: {action: paginate, max_elements: 20000, max_bytes: 32MiB}
  big_del: {action: always, max_elements: 300, max_bytes: 1MiB}
  big_value: {action: block, max_bytes: 2MiB}
  denied: {action: log, commands: [FLUSHALL, config set]}
  paginate_max_bytes: 64MiB
limits:
  max_clients: 1000
  client_buffer: 100MiB
  total_buffer: 1GiB
  max_bulk_bytes: 50MiB
timeouts: {connect: 1s, hold: 500ms, reply: 0, shutdown: 1m}
trust_remote_clients: true
log: {level: debug, format: json}
exemptions:
  - rule: big_read
    command: hgetall
    key: "config:[a-c]*"
    user: reports
    client_name: export-*
    cidr: 10.20.0.0/16
    db: 2
    max_elements: 50000
    max_bytes: 64MiB
    until: 2030-12-31
    reason: read once at start-up
  - {key: "cart:*", max_elements: 10, reason: "below the rule's limit, which is no error"}
