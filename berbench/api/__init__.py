"""What `import berbench` offers. The CLI, the demo and dodo.py call nothing below it."""
