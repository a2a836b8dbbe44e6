type: script
install: {pypi: google-antigravity==0.1.22}
providers: [gemini]
