version: "2"
run:
  timeout: 15m
linters:
  default: standard
  enable: [errorlint, misspell, nolintlint, unconvert, usestdlibvars]
  exclusions:
    presets: [std-error-handling]
  settings:
    staticcheck:
      # SA1019: a server must handle the API's deprecated fields. QF1008: naming an embedded field can be clearer.
      checks: [all, -SA1019, -QF1008, -ST1003, -ST1020, -ST1021, -ST1022]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
