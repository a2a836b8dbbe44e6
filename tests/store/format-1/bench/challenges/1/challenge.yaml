source:
  base_commit: fe01f737ec8c59f13339cde113bb8d77fe820301
validated:
  base_fail: true
  gold_pass: true
verify:
  script: sh tests/1.sh
  guard:
    apply_patch: tests.patch
