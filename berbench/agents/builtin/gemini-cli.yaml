type: acp
install: {npm: "@google/gemini-cli@0.72.0"}
providers: [gemini]
