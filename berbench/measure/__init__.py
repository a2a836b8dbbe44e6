"""Work in sandboxes: prove a challenge, run a take, capture its patch, grade it."""
