apiVersion: bench.ber.run/v1alpha1
kind: Evaluation
attempts: 3
tools:
  - {tool: claude-code, model: [opus-5, sonnet-5], effort: [medium, high]}
  - {tool: my-agent, model: small}
  - {tool: [gold, noop]}
