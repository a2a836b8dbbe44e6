apiVersion: bench.ber.run/v1alpha1
kind: Task
source:
  pull_request: https://github.com/example/shop/pull/123
  issue: https://github.com/example/shop/issues/122
  base_commit: 0123456789abcdef0123456789abcdef01234567
  fix_commit: 89abcdef0123456789abcdef0123456789abcdef
environment:
  build_args: {PY: "3.12"}
  setup: make generate
prompt: prompt.md
verify:
  protected_paths: [tests/]
  tests_patch: tests.patch
  setup: [make build]
  command: python -m pytest -q tests/test_total.py
reference_patch: reference.patch
harvest: {prompt_source: pull_request}
validation: {at: "2026-08-01T10:48:30Z", base_failed: true, reference_passed: true}
