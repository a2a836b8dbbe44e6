"""What installed packages add, through entry points. See docs/reference/plug-ins.md.

Reading entry points is slow, so it is done only for a name that berbench does not know itself.
"""

from functools import cache
from typing import TYPE_CHECKING, Any

from berbench.errors import UserError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

AGENTS = "berbench.agents"
SANDBOXES = "berbench.sandboxes"


@cache
def _entry_points(group: str) -> list["EntryPoint"]:
    from importlib.metadata import entry_points

    return list(entry_points(group=group))


def names(group: str) -> list[str]:
    """The names of the group's plug-ins. None of them is imported."""
    return sorted({entry.name for entry in _entry_points(group)})


def call(group: str, name: str, *args: object, needs: tuple[str, ...]) -> Any:
    """Imports a plug-in and calls it. What it returns must have the attributes in `needs`."""
    entries = [entry for entry in _entry_points(group) if entry.name == name]
    if not entries:
        raise UserError(
            f"No installed package has the plug-in '{name}' in {group}.",
            "Install it in the same Python environment as berbench.",
        )
    if len({entry.value for entry in entries}) > 1:
        raise UserError(
            f"{' and '.join(map(_package, entries))} each have a plug-in '{name}' in {group}.",
            "Uninstall all but one.",
        )
    try:
        made = entries[0].load()(*args)
        if missing := [attribute for attribute in needs if not hasattr(made, attribute)]:
            raise TypeError(f"what it returns has no {', '.join(missing)}")
    except (Exception, SystemExit) as error:  # another package's code may raise anything
        raise UserError(
            f"The plug-in '{name}' ({entries[0].value}, in {group}) cannot be loaded: "
            f"{type(error).__name__}: {error}",
            f"Repair, upgrade or uninstall the package {_package(entries[0])}.",
        ) from error
    return made


def _package(entry: "EntryPoint") -> str:
    return entry.dist.name if entry.dist else entry.module
