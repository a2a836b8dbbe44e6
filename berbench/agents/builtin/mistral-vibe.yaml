type: acp
install: {pypi: mistral-vibe==3.0.2}
providers: [mistral, anthropic, openai]
