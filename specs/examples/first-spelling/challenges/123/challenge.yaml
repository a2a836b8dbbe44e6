source:
  pull_request: https://github.com/example/shop/pull/123
  issues: [https://github.com/example/shop/issues/122]
  base_commit: 0123456789abcdef0123456789abcdef01234567
environment:
  build_args: {PY: "3.12"}
  setup: [make generate]
prompt: {file: issue.md}
timeout: 20m
verify:
  timeout: 10m
  guard: {protect: [tests/], apply_patch: tests.patch}
  script: [make build, python -m pytest -q tests/test_total.py]
reference: {patch: gold.patch}
harvest: {prompt_source: pr_description, fix_commit: 89abcdef0123456789abcdef0123456789abcdef}
validated: {at: "2026-08-01T10:48:30Z", base_fail: true, gold_pass: true}
