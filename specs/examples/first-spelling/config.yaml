defaults: {attempts: 1, concurrency: 2, cell_timeout: 20m, resources: {cpus: 2, memory: 4GiB, pids: 512}}
sandbox: docker
source: {provider: github, host: github.com, owner: example, repo: shop, remote: "git@github.com:example/shop.git"}
harvest:
  prompt_source: auto
  test_patterns: ["tests/**"]
  noise_patterns: [CHANGES.md]
  test_command: python -m pytest -q {tests}
agent:
  allow_hosts: [docs.example.com]
