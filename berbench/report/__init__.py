"""From stored results to a decision: ranking, statistics, and the views of both."""
