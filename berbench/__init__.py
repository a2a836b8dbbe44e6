"""Find out which coding agent, model and effort works best on your own repository."""

__version__ = "0.1.0"
