"""The user's own folders, after the XDG base directory specification."""

import os
from pathlib import Path


def _xdg(variable: str, default: str) -> Path:
    value = os.environ.get(variable, "")
    return Path(value) if os.path.isabs(value) else Path.home() / default


def user_config_dir() -> Path:
    return _xdg("XDG_CONFIG_HOME", ".config") / "ber" / "bench"


def data_dir() -> Path:
    return _xdg("XDG_DATA_HOME", ".local/share") / "berbench"


def cache_dir() -> Path:
    """Holds only what can be made again for free: agent CLIs, source trees, logs."""
    return _xdg("XDG_CACHE_HOME", ".cache") / "berbench"
