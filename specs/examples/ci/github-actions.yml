# A weekly watch. Save it as .github/workflows/berbench.yml.
# docs/how-to/watch-for-regressions.md explains it.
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
  # Replace both: the repository that you got berbench from, and the commit that you have tried.
  SOURCE_URL: https://git.example/berbench.git
  SOURCE_COMMIT: "0123456789abcdef0123456789abcdef01234567"
  EXPERIMENT: weekly
  BUDGET: "100"
  BERBENCH_CACHE: s3://example-bucket/berbench # keeps the earlier weeks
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
      - run: pipx install "berbench[cloud] @ git+$SOURCE_URL@$SOURCE_COMMIT"
      - run: berbench run "$EXPERIMENT" --fresh --no-race --dry-run
        env:
          BERBENCH_CACHE_MODE: read-only
          AWS_ACCESS_KEY_ID: ${{ secrets.CACHE_READER_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.CACHE_READER_SECRET }}

  watch:
    if: github.event_name != 'pull_request'
    runs-on: ubuntu-latest
    environment: benchmark # holds the secrets that spend and write; limit it to the default branch
    concurrency: berbench-watch # one at a time
    env:
      AWS_ACCESS_KEY_ID: ${{ secrets.CACHE_WRITER_ID }}
      AWS_SECRET_ACCESS_KEY: ${{ secrets.CACHE_WRITER_SECRET }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the report dates each challenge by its commit
      - run: pipx install "berbench[cloud] @ git+$SOURCE_URL@$SOURCE_COMMIT"
      - name: Move to the agents' newest versions
        run: berbench tools update
      - name: Measure afresh
        # `exec`, so that cancelling the job reaches berbench, which then saves what is finished.
        run: exec berbench run "$EXPERIMENT" --fresh --no-race --budget "$BUDGET"
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
      - name: Fail if a config has got worse
        if: ${{ !cancelled() }}
        run: berbench history "$EXPERIMENT" --fail-if-worse
      - name: Post the summary
        if: ${{ !cancelled() }}
        run: |
          berbench history "$EXPERIMENT" | sed 's/^/    /' >> "$GITHUB_STEP_SUMMARY"
          cat "$(berbench report "$EXPERIMENT" --markdown)" >> "$GITHUB_STEP_SUMMARY"
          cp "$(berbench report "$EXPERIMENT" --html)" report.html
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          path: |
            report.html
            .ber/bench/tools.lock
          include-hidden-files: true
