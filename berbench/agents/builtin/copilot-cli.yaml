type: acp
install: {npm: "@github/copilot"}
providers: [anthropic, openai, mistral]
