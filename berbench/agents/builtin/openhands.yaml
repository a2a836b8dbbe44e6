type: acp
install: {pypi: openhands==1.16.0, build: func-timeout}
providers: [anthropic, openai, gemini, mistral]
