version: "2"
linters:
  enable: [bodyclose, copyloopvar, errorlint, gocritic, intrange, misspell, nilerr, nolintlint, revive, unconvert, usestdlibvars]
  exclusions:
    presets: [std-error-handling]
    rules:
      # The stores' tests read as stories with storetest's helpers unqualified.
      - {path: '^internal/store/.*_test\.go$', text: 'dot.imports'}
formatters:
  enable: [gofmt]
