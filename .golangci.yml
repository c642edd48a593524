version: "2"

run:
  timeout: 8m

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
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
        gnet:
          files: ["$all", "!**/proxy/*.go"]
          deny:
            - pkg: github.com/panjf2000/gnet
              desc: only package proxy touches the event loops
        miniredis:
          files: ["$all", "!**/internal/demo/*.go"]
          deny:
            - pkg: github.com/alicebob/miniredis
              desc: tests run against a real server (internal/redistest)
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
