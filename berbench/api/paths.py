"""The user's own folder for results, and how to show a path to the user."""

from berbench.config.files import shown
from berbench.paths import data_dir

__all__ = ["data_dir", "shown"]
