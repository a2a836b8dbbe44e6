"""Modules that take the place of compiled libraries, and of their users, in an exported image."""
