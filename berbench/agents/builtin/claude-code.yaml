revision: 1
# The version of a project that has no tools.lock. It is part of keys, so it never moves.
version: 2.1.358

install:
  executable: claude
  needs_glibc: true
  wheel_package: claude-agent-sdk
  wheels:
    2.1.358:
      version: 0.2.205
      checksums:
        x86_64: sha256:54c62ab2fca0ba1ecb5c6b90949e2bd67a0de24390534252a5170a984974ffa8
        aarch64: sha256:c6e9fb6d6eac3a9b5486aac2e7f34ee13807b5022f869f77199752b62e2f1ade
  wheel_folder: claude_agent_sdk/_bundled
  npm_package: "@anthropic-ai/claude-code"
  npm_build: "@anthropic-ai/claude-code-linux-{cpu}@{version}"
  npm_folder: package

hosts: [api.anthropic.com]
key_variable: ANTHROPIC_API_KEY
routes:
  - {env: ANTHROPIC_API_KEY, api_key: true}
  - {env: CLAUDE_CODE_OAUTH_TOKEN}
  - {file: .claude/.credentials.json, folder_env: CLAUDE_CONFIG_DIR, holds: claudeAiOauth}
  - provider: bedrock
    env: AWS_BEARER_TOKEN_BEDROCK
    hosts: &bedrock ["bedrock-runtime.{region}.amazonaws.com", "bedrock.{region}.amazonaws.com"]
  - provider: bedrock
    env: [AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY]
    optional_env: AWS_SESSION_TOKEN
    hosts: *bedrock
login_hint: With a subscription, run `claude setup-token` and export CLAUDE_CODE_OAUTH_TOKEN.
macos_hint: On macOS, Claude Code keeps its login in the Keychain, which a sandbox cannot use.

provider: anthropic
# A prefix is another spelling of the `provider` option. The CLI finds the region's own id.
model_prefixes: [bedrock/]
first_models: [fable-5, opus-5, opus-4-8, opus-4-7, sonnet-5, opus-4-6, sonnet-4-6]

options:
  project_doc: &switch {default: default, values: [default, none]}
  agents_md: *switch
  system_prompt: *switch
  skills: *switch
  plugins: *switch
  user_settings: {default: project, values: [none, project, all]}
  max_turns: {default: none}
  provider: {default: anthropic, values: [anthropic, bedrock]}
counts: [max_turns]
