"""The model gateway: it keeps the API key, refuses provider-side search, and meters requests."""
