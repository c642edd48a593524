# Staging, or the first weeks in production: every decision is logged as would_block or
# would_rewrite, and no command is refused or changed. docs/rollout.md says what comes next.

listen: 127.0.0.1:6380
upstream: redis.staging.internal:6379
mode: observe

# Tighter than production, because staging's keys are smaller than the real ones.
big:
  elements: 2000
rules:
  big_read: {max_elements: 2000, max_bytes: 4MiB}
  big_value: {action: block, max_bytes: 1MiB}
  denied: {commands: [FLUSHALL]}
