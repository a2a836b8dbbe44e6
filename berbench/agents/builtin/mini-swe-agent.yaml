type: script
install: {pypi: mini-swe-agent==2.4.6}
providers: [anthropic, openai, gemini, mistral]
