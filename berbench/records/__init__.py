"""What is stored: recipes and their keys, proofs, takes, grades and runs."""
