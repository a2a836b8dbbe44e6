tools:
- tool: flow
