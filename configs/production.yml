# Production, beside the application. Secrets stay out of this file:
#   RESPGUARD_UPSTREAM=rediss://respguard:PASSWORD@redis.internal:6379
#   RESPGUARD_ADMIN_TOKEN=...

listen: 127.0.0.1:6380
upstream: rediss://redis.internal:6379
mode: enforce

rules:
  keys: {action: paginate}  # Spring Cache's clear and django-redis's keys() go on working
  big_read: {action: block, max_elements: 10000, max_bytes: 16MiB}
  big_del: {action: unlink}
  big_value: {action: block, max_bytes: 8MiB}
  denied: {commands: [FLUSHALL, DEBUG, SAVE]}

# Keep total_buffer well below the process's memory limit.
limits:
  client_buffer: 256MiB
  total_buffer: 512MiB

exemptions:
  - rule: big_read
    key: "config:*"
    max_elements: 50000
    reason: read once at start-up

  - rule: big_read
    key: "rq:*"
    reason: an RQ worker exits if it cannot read its registries

  - rule: big_read
    user: reports
    cidr: 10.20.0.0/16
    until: 2030-12-31
    reason: the nightly export, until it moves to HSCAN

  - rule: denied
    user: admin
    reason: operators may run anything
