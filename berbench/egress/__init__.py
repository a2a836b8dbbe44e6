"""What a sandbox may reach: host rules and the allowlist proxy."""
