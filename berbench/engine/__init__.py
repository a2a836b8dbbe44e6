"""The graph, and what decides when and where each of its tasks runs."""
