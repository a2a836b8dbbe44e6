type: acp
install: {npm: opencode-ai@1.19.6}
providers: [anthropic, openai, gemini, mistral]
