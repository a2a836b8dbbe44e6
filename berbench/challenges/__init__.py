"""From merged pull requests to challenge files, and the checks on what they say."""
