"""Tools: their definitions, and how each is installed, started, read and priced."""
