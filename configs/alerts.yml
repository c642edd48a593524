# Prometheus alert rules for respguard. Add this file to rule_files, and scrape
# each proxy's admin address under the job name "respguard".
groups:
  - name: respguard-guards
    rules:
      # Some clients and frameworks swallow a refusal, so this may be the only sign of it.
      - alert: RespguardBlockedCommands
        expr: sum by (job, rule) (increase(respguard_guard_hits_total{action="blocked"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Rule {{ $labels.rule }} is refusing commands"
          description: "`respguard report` names the key, the client and the fix."

      - alert: RespguardWouldBlockCommands
        expr: sum by (job, rule) (increase(respguard_guard_hits_total{action="would_block"}[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: "Rule {{ $labels.rule }} would refuse commands in enforce mode"
          description: "Fix the client, or add what `respguard report --exemptions` prints."

      # A busy host makes any command slow now and then, so one hit is not enough.
      - alert: RespguardSlowCommands
        expr: sum by (job) (increase(respguard_guard_hits_total{rule="slow",action="observed"}[10m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "Commands are stalling Redis for longer than rules.slow.max_time"
          description: "`respguard report` names the command, its key and its client."

      - alert: RespguardProbesFailing
        expr: rate(respguard_failed_probes_total[5m]) > 0.01 * rate(respguard_probes_total[5m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Commands pass {{ $labels.instance }} unguarded"
          description: "Over 1% of size probes fail. The log gives the cause; `respguard check` tests permissions."

  - name: respguard-proxy
    rules:
      - alert: RespguardDown
        expr: up{job="respguard"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"

      - alert: RespguardCannotReachRedis
        expr: rate(respguard_failed_dials_total[2m]) > 0.5 * rate(respguard_dials_total[2m])
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Most of {{ $labels.instance }}'s attempts to connect to Redis fail"

      # A cause has no series until its first client, which increase() would miss.
      - alert: RespguardClosingClients
        expr: >-
          increase(respguard_clients_closed_total{cause!~"protocol_error|http_request|tls_handshake"}[5m]) > 0
          or (respguard_clients_closed_total{cause!~"protocol_error|http_request|tls_handshake"} > 0
          unless respguard_clients_closed_total offset 5m)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has closed or refused clients: {{ $labels.cause }}"

      - alert: RespguardSlowReplies
        expr: histogram_quantile(0.99, sum by (job, instance, le) (rate(respguard_command_duration_seconds_bucket[5m]))) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "p99 latency through {{ $labels.instance }} is {{ $value | humanizeDuration }}"
          description: "Look at the hits of the rule slow. If there are none, look at the network and at Redis's LATENCY DOCTOR."

      - alert: RespguardBuffersFilling
        expr: respguard_buffered_bytes > 0.8 * respguard_buffered_bytes_limit
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near limits.total_buffer, where it closes clients"

      - alert: RespguardNearClientLimit
        expr: respguard_clients > 0.9 * respguard_clients_limit
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near limits.max_clients"

      - alert: RespguardLogLinesDropped
        expr: increase(respguard_log_dropped_total[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: "Whatever reads the log of {{ $labels.instance }} is too slow"

      - alert: RespguardShardSkew
        expr: >-
          max by (job) (sum by (job, shard) (rate(respguard_shard_commands_total[10m])))
          > 2 * avg by (job) (sum by (job, shard) (rate(respguard_shard_commands_total[10m])))
          and sum by (job) (rate(respguard_shard_commands_total[10m])) > 1000
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "One shard takes over twice the mean of the commands"
          description: "The dashboard lists the hot keys."

  - name: respguard-mirror
    rules:
      - alert: RespguardMirrorDropping
        expr: rate(respguard_mirror_dropped_total[5m]) > 0
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "The mirror of {{ $labels.instance }} is missing commands: {{ $labels.cause }}"

      - alert: RespguardMirrorErrors
        expr: >-
          sum by (job, command) (rate(respguard_mirror_errors_total{side="mirror"}[10m]))
          / sum by (job, command) (rate(respguard_mirror_commands_total{side="mirror"}[10m]))
          > 0.01 + sum by (job, command) (rate(respguard_mirror_errors_total{side="primary"}[10m]))
          / sum by (job, command) (rate(respguard_mirror_commands_total{side="primary"}[10m]))
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.command }} fails more often on the mirror than on the primary"
