"""`berbench challenge validate`."""

import cloup


@cloup.command()
def validate() -> None:
    """Prove that the hidden tests fail at the base and pass with the reference patch."""
