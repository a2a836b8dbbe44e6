"""A challenge on one screen: its prompt, and below that its tests beside its reference."""

from collections.abc import Sequence

from rich.console import Console
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from berbench.text import plural, printable

_SIDE_BY_SIDE_COLUMNS = 120
_FEWEST_LINES = 8  # of each part, even if the screen then scrolls
_FRAME_LINES = 5  # the rules, and the question below
_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def draw(
    console: Console, head: Sequence[Text], prompt: str, patches: dict[str, str], whole: bool
) -> None:
    """Prints the page. Unless it is wanted `whole`, its parts are cut to share the screen."""
    lines = {title: _patch_lines(patch) for title, patch in patches.items()}
    words = list(Text(printable(prompt).strip()).wrap(console, console.width))
    with console.capture() as heading:
        for line in head:
            console.print(line)
    beside = console.width >= _SIDE_BY_SIDE_COLUMNS and not whole
    if not whole:
        room = console.height - _FRAME_LINES - heading.get().count("\n")
        words = _cut(words, room // 2)
        lines = _shared(lines, room - len(words), beside)

    for line in head:
        console.print(line)
    console.print(_rule("Prompt"))
    console.print(Text("\n").join(words))
    if beside:
        grid = Table.grid(expand=True, padding=(0, 2, 0, 0))
        for _ in lines:
            grid.add_column(ratio=1, no_wrap=True)
        grid.add_row(*map(_rule, lines))
        grid.add_row(*(Text("\n").join(each) for each in lines.values()))
        console.print(grid)
        return
    for title, each in lines.items():
        console.print(_rule(title))
        console.print(
            Text("\n").join(each), no_wrap=not whole, overflow=None if whole else "ellipsis"
        )


def _rule(title: str) -> Rule:
    return Rule(Text(title, style="bold"), align="left", style="dim")


def _patch_lines(patch: str) -> list[Text]:
    """Colours a patch, with one line in place of each file's header and none of binary data."""
    lines = []
    in_header = False
    for line in printable(patch).expandtabs(4).rstrip("\n").split("\n"):
        if line.startswith("diff --git "):
            in_header = True
            lines.append(Text(line.rpartition(" b/")[2] or line, style="bold"))
        elif line.startswith("@@"):
            in_header = False
            lines.append(Text(line, style=_STYLES["@"]))
        elif not in_header:
            lines.append(Text(line, style=_STYLES.get(line[:1], "")))
        elif line.startswith(("deleted file", "GIT binary patch", "new mode", "rename ")):
            lines.append(Text(line, style="dim"))
    return lines


def _shared(parts: dict[str, list[Text]], room: int, beside: bool) -> dict[str, list[Text]]:
    """Cuts the parts to fit. One above the other, the longer gets what the shorter leaves."""
    if beside:
        return {title: _cut(lines, room) for title, lines in parts.items()}
    shortest = min(map(len, parts.values()))
    most = max(room // 2, room - shortest)
    return {title: _cut(lines, most) for title, lines in parts.items()}


def _cut(lines: list[Text], most: int) -> list[Text]:
    most = max(most, _FEWEST_LINES)
    if len(lines) <= most:
        return lines
    rest = plural(len(lines) - most + 1, "more line")
    return [*lines[: most - 1], Text(f"… {rest}: v shows all", style="dim")]
