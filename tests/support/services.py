import os

import pytest

BASE_IMAGE = "berbench-test-base"


def require(available, what):
    """Skips where a service is missing, except in CI, which has to provide them all."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
