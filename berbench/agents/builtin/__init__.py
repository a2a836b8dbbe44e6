"""The built-in agents: for each, a YAML file and an adapter that starts and reads it."""
