version: "2"
run:
  timeout: 30m
linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
  settings:
    depguard:
      rules:
        peers-only-in-e2e:
          files: ["!**/internal/e2e/**"]
          deny:
            - {pkg: k8s.io/apiserver, desc: a peer; only internal/e2e may import it}
            - {pkg: github.com/fluxcd, desc: a peer; only internal/e2e may import it}
        controller-runtime-only-in-operator:
          files: ["!**/internal/e2e/**", "!**/ensure/operator/**", "!**/examples/operator/**", "!**/internal/test/operatortest/**"]
          deny:
            - {pkg: sigs.k8s.io/controller-runtime, desc: only ensure/operator and its example may link it}
            - {pkg: github.com/kubekeep/kubekeep/ensure/operator, desc: it links controller-runtime}
        lifecycle-is-standard-library-only:
          files: ["**/lifecycle/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd]
        standalone-packages:
          files: ["**/labels/*.go", "**/webhookclient/*.go", "!$test", "!**/internal/e2e/**"]
          deny:
            - {pkg: github.com/kubekeep/kubekeep/ensure, desc: this package stands alone}
            - {pkg: github.com/kubekeep/kubekeep/labels, desc: this package stands alone}
            - {pkg: github.com/kubekeep/kubekeep/lifecycle, desc: this package stands alone}
            - {pkg: github.com/kubekeep/kubekeep/webhookclient, desc: this package stands alone}
            - {pkg: github.com/kubekeep/kubekeep/internal/apply, desc: this package stands alone}
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    revive:
      rules:
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,testing.TB"}]
        - name: error-strings
        - name: exported
          arguments: [disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: unreachable-code
        - name: unused-parameter
        - name: var-naming
  exclusions:
    rules:
      # A test's function often has a signature that it is given.
      - {path: _test\.go, linters: [unparam], text: is always nil}
      # These tests are about the deprecated fake.
      - {path: _test\.go, linters: [staticcheck], text: "SA1019: .*NewSimpleClientset"}
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/kubekeep/kubekeep]
