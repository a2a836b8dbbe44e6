"""Challenges and patches in the formats of other benchmarks."""
