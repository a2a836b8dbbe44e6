revision: 1
# The version of a project that has no tools.lock. It is part of keys, so it never moves.
version: 0.169.0

install:
  executable: bin/codex
  companions: [bin/codex-*, codex-package.json, codex-path/*, codex-resources/**/*]
  wheel_package: openai-codex-cli-bin
  wheels:
    0.169.0:
      version: 0.169.0
      checksums:
        x86_64: sha256:8e0a30a55b05a44f2a8228afca04bbc5e231592be375d2f98fc99eb24bd1ebb5
        aarch64: sha256:23ca658c8bf6b19807ab33cfa27d0d4fec240cf4679e9e7addd5af8870e40222
  wheel_folder: codex_cli_bin
  npm_package: "@openai/codex"
  npm_build: "@openai/codex@{version}-linux-{cpu}"
  npm_folder: "package/vendor/{architecture}-unknown-linux-musl"

hosts: [api.openai.com]
key_variable: CODEX_API_KEY
routes:
  - {env: OPENAI_API_KEY, api_key: true}
  - {env: CODEX_API_KEY, api_key: true}
  - file: .codex/auth.json
    folder_env: CODEX_HOME
    holds: tokens
    keep: [auth_mode, last_refresh]
    hosts: [chatgpt.com]
  - {file: .codex/auth.json, folder_env: CODEX_HOME, holds: OPENAI_API_KEY, api_key: true}
login_hint: With a subscription, run `codex login`, which writes that file.

provider: openai
first_models: [gpt-5.6-sol, gpt-5.6-terra, gpt-5.6-luna]
efforts_above_max: [ultra]
same_effort:
  gpt-5.6-luna: {ultra: max}
  gpt-6-luna: {ultra: max}

options:
  project_doc: &switch {default: default, values: [default, none]}
  agents_md: *switch
  system_prompt: *switch
  sandbox: {default: danger-full-access, values: [danger-full-access, workspace-write, read-only]}
  approval: {default: never, values: [never, on-request]}
