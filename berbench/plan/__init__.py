"""From files to cells and their keys, and what the store has of each. No process, no network."""
