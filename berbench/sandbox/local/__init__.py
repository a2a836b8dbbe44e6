"""Sandboxes on this machine, confined by bubblewrap where it works."""
