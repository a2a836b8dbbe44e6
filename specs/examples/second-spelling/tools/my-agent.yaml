apiVersion: bench.ber.run/v1alpha1
kind: Tool
tool: my-agent
type: script
run: my-agent --model "$BERBENCH_MODEL"
models: {small: {id: small-1}}
auth: {env: [MY_API_KEY]}
network: {allow: [api.example.com]}
