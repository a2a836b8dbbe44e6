# Include this in .gitlab-ci.yml. docs/ci.md explains it.
#
# Set these masked CI/CD variables:
#   protected    ANTHROPIC_API_KEY, OPENAI_API_KEY, CACHE_WRITER_ID, CACHE_WRITER_SECRET
#   unprotected  CACHE_READER_ID, CACHE_READER_SECRET

.berbench:
  image: python:3.12
  variables:
    EXPERIMENT: nightly
    GIT_DEPTH: "1"
    BERBENCH_CACHE: s3://example-bucket/berbench
    BERBENCH_CACHE_MODE: read-only
    AWS_REGION: us-east-1
    AWS_ACCESS_KEY_ID: $CACHE_READER_ID
    AWS_SECRET_ACCESS_KEY: $CACHE_READER_SECRET
  before_script:
    - pip install 'berbench[cloud]'
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule" || $CI_PIPELINE_SOURCE == "web"

# A merge request sees what its change would cost. It has no model key, and cannot write.
berbench-plan:
  extends: .berbench
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      changes: [".ber/**/*", Dockerfile.berbench]
  script:
    - berbench run "$EXPERIMENT" --dry-run

berbench-measure:
  extends: .berbench
  parallel: 4
  timeout: 3h
  services: ["docker:27-dind"] # needs a privileged runner that shares /certs/client
  variables:
    DOCKER_HOST: tcp://docker:2376
    DOCKER_TLS_CERTDIR: /certs
    DOCKER_CERT_PATH: /certs/client
    DOCKER_TLS_VERIFY: "1"
    BERBENCH_CACHE_MODE: read-write
    AWS_ACCESS_KEY_ID: $CACHE_WRITER_ID
    AWS_SECRET_ACCESS_KEY: $CACHE_WRITER_SECRET
  script:
    - berbench run "$EXPERIMENT" --shard "$CI_NODE_INDEX/$CI_NODE_TOTAL" --budget 25

berbench-report:
  extends: .berbench
  needs: [berbench-measure]
  when: always
  script:
    - berbench report "$EXPERIMENT"
    - cp "$(berbench report "$EXPERIMENT" --html)" report.html
  artifacts:
    paths: [report.html]
