version: "2"

run:
  timeout: 8m

linters:
  default: standard # errcheck, ineffassign, staticcheck, unused
  disable:
    - govet # `make lint` runs go vet itself
  enable:
    - asciicheck
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gochecknoinits
    - gocritic
    - intrange
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        # Imports run one way between the groups, in this order: a group may use only those above it.
        redis:
          files: ["**/internal/redis/**", "!$test"]
          deny:
            - {pkg: github.com/respguard/respguard/internal/config, desc: it comes later in docs/architecture.md}
            - {pkg: github.com/respguard/respguard/internal/topology, desc: it comes later in docs/architecture.md}
            - {pkg: github.com/respguard/respguard/rules, desc: it comes later in docs/architecture.md}
            - {pkg: github.com/respguard/respguard/internal/insight, desc: it comes later in docs/architecture.md}
            - {pkg: github.com/respguard/respguard/proxy, desc: it comes later in docs/architecture.md}
            - {pkg: github.com/respguard/respguard/internal/tools, desc: it comes later in docs/architecture.md}
        config:
          files: ["**/internal/config/**", "!$test"]
          deny:
            - {pkg: github.com/respguard/respguard/internal/topology, desc: it comes later in docs/architecture.md}
            - {pkg: github.com/respguard/respguard/rules, desc: it comes later in docs/architecture.md}
            - {pkg: github.com/respguard/respguard/internal/insight, desc: it comes later in docs/architecture.md}
            - {pkg: github.com/respguard/respguard/proxy, desc: it comes later in docs/architecture.md}
            - {pkg: github.com/respguard/respguard/internal/tools, desc: it comes later in docs/architecture.md}
        topology:
          files: ["**/internal/topology/**", "!$test"]
          deny:
            - {pkg: github.com/respguard/respguard/rules, desc: it comes later in docs/architecture.md}
            - {pkg: github.com/respguard/respguard/internal/insight, desc: it comes later in docs/architecture.md}
            - {pkg: github.com/respguard/respguard/proxy, desc: it comes later in docs/architecture.md}
            - {pkg: github.com/respguard/respguard/internal/tools, desc: it comes later in docs/architecture.md}
        rules:
          files: ["**/rules/**", "!$test"]
          deny:
            - {pkg: github.com/respguard/respguard/internal/insight, desc: it comes later in docs/architecture.md}
            - {pkg: github.com/respguard/respguard/proxy, desc: it comes later in docs/architecture.md}
            - {pkg: github.com/respguard/respguard/internal/tools, desc: it comes later in docs/architecture.md}
        insight:
          files: ["**/internal/insight/**", "!$test"]
          deny:
            - {pkg: github.com/respguard/respguard/proxy, desc: it comes later in docs/architecture.md}
            - {pkg: github.com/respguard/respguard/internal/tools, desc: it comes later in docs/architecture.md}
        proxy:
          files: ["**/proxy/**", "!$test"]
          deny:
            - {pkg: github.com/respguard/respguard/internal/tools, desc: it comes later in docs/architecture.md}
        tools:
          files: ["**/internal/tools/**", "!$test"]
          deny:
            - {pkg: github.com/respguard/respguard/proxy, desc: the tools run without the proxy}
        gnet:
          files: ["$all", "!**/proxy/*.go"]
          deny:
            - pkg: github.com/panjf2000/gnet
              desc: only package proxy touches the event loops
        miniredis:
          files: ["$all", "!**/internal/tools/demo/*.go"]
          deny:
            - pkg: github.com/alicebob/miniredis
              desc: tests run against a real server (test/redistest)
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling
    rules:
      - linters: [revive]
        text: "^unused-parameter"
        path: _test\.go

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes: [github.com/respguard/respguard]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
