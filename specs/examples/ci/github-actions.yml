# Save as .github/workflows/berbench.yml. docs/ci.md explains it.
name: berbench

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:
  pull_request:
    paths: [".ber/**", "Dockerfile.berbench"]

permissions:
  contents: read

env:
  EXPERIMENT: nightly
  BERBENCH_CACHE: s3://example-bucket/berbench
  AWS_REGION: us-east-1

jobs:
  # A pull request sees what its change would cost. It has no model key, and cannot write.
  plan:
    # Forks get no secrets, so they could not read the cache.
    if: >-
      github.event_name == 'pull_request' &&
      github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - run: pipx install 'berbench[cloud]'
      - run: berbench run "$EXPERIMENT" --dry-run
        env:
          BERBENCH_CACHE_MODE: read-only
          AWS_ACCESS_KEY_ID: ${{ secrets.CACHE_READER_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.CACHE_READER_SECRET }}

  measure:
    if: github.event_name != 'pull_request'
    runs-on: ubuntu-latest
    environment: benchmark # holds the secrets that spend and write; limit it to the default branch
    strategy:
      fail-fast: false # cancelling the others would throw away agents' work
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v5
      - run: pipx install 'berbench[cloud]'
      # `exec`, so that cancelling the job reaches berbench, which then saves what is finished.
      - run: exec berbench run "$EXPERIMENT" --shard "$SHARD" --budget 25
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          AWS_ACCESS_KEY_ID: ${{ secrets.CACHE_WRITER_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.CACHE_WRITER_SECRET }}

  report:
    needs: measure
    if: ${{ !cancelled() && needs.measure.result != 'skipped' }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - run: pipx install 'berbench[cloud]'
      - run: |
          cat "$(berbench report "$EXPERIMENT" --markdown)" >> "$GITHUB_STEP_SUMMARY"
          cp "$(berbench report "$EXPERIMENT" --html)" report.html
        env:
          BERBENCH_CACHE_MODE: read-only
          AWS_ACCESS_KEY_ID: ${{ secrets.CACHE_READER_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.CACHE_READER_SECRET }}
      - uses: actions/upload-artifact@v4
        with:
          name: report
          path: report.html
