"""Elements as text, for the parts of a page that are worked out rather than laid out."""

from html import escape

from berbench.text import printable


def text(content: object) -> str:
    """Makes markup of a text, which then stays text whoever wrote it."""
    return escape(printable(str(content)))


def element(name: str, *inner: str, **attributes: object) -> str:
    """`inner` is markup. In an attribute's name, `_` stands for `-`, and a last one for nothing."""
    spelled = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{text(value)}"' for key, value in attributes.items()
    )
    return f"<{name}{spelled}>{''.join(inner)}</{name}>"


def path(kind: str, data: str) -> str:
    return element("path", class_=kind, d=data)


def tick(content: str, x: float, y: float, anchor: str) -> str:
    """Gives a text beside a chart's axis."""
    return element("text", text(content), class_=f"tick {anchor}", x=x, y=y)
