# A weekly watch. Include it in .gitlab-ci.yml and add a schedule.
# docs/how-to/watch-for-regressions.md explains it.
#
# Set these masked CI/CD variables:
#   protected    ANTHROPIC_API_KEY, OPENAI_API_KEY, CACHE_WRITER_ID, CACHE_WRITER_SECRET
#   unprotected  CACHE_READER_ID, CACHE_READER_SECRET

.berbench:
  image: python:3.12
  variables:
    # Replace both: the repository that you got berbench from, and the commit that you have tried.
    SOURCE_URL: https://git.example/berbench.git
    SOURCE_COMMIT: "0123456789abcdef0123456789abcdef01234567"
    EXPERIMENT: weekly
    BUDGET: "100"
    BERBENCH_CACHE: s3://example-bucket/berbench # keeps the earlier weeks
    AWS_REGION: us-east-1
  before_script:
    - pip install "berbench[cloud] @ git+$SOURCE_URL@$SOURCE_COMMIT"

# A merge request sees what its change would cost. It has no model key, and cannot write.
berbench-plan:
  extends: .berbench
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      changes: [".ber/**/*", Dockerfile.berbench]
  variables:
    BERBENCH_CACHE_MODE: read-only
    AWS_ACCESS_KEY_ID: $CACHE_READER_ID
    AWS_SECRET_ACCESS_KEY: $CACHE_READER_SECRET
  script:
    - berbench run "$EXPERIMENT" --fresh --no-race --dry-run

berbench-watch:
  extends: .berbench
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule" || $CI_PIPELINE_SOURCE == "web"
  resource_group: berbench-watch # one at a time
  timeout: 6h
  services: ["docker:27-dind"] # needs a privileged runner that shares /certs/client
  variables:
    GIT_DEPTH: "0" # the report dates each challenge by its commit
    DOCKER_HOST: tcp://docker:2376
    DOCKER_TLS_CERTDIR: /certs
    DOCKER_CERT_PATH: /certs/client
    DOCKER_TLS_VERIFY: "1"
    AWS_ACCESS_KEY_ID: $CACHE_WRITER_ID
    AWS_SECRET_ACCESS_KEY: $CACHE_WRITER_SECRET
  before_script:
    - apt-get update -q && apt-get install -qy --no-install-recommends npm # knows the newest agents
    - pip install "berbench[cloud] @ git+$SOURCE_URL@$SOURCE_COMMIT"
  script:
    - berbench tools update
    # A run that could not measure everything fails the job too, once the rest has been reported.
    - berbench run "$EXPERIMENT" --fresh --no-race --budget "$BUDGET" || unfinished=$?
    - cp "$(berbench report "$EXPERIMENT" --markdown)" report.md
    - cp "$(berbench report "$EXPERIMENT" --html)" report.html
    - berbench history "$EXPERIMENT" --fail-if-worse
    - exit "${unfinished:-0}"
  artifacts:
    when: always
    paths: [report.md, report.html, .ber/bench/tools.lock]
