"""A challenge's prompt, from the best text that its pull request left behind."""

import re

from berbench.challenges.history import Landing, read_commits
from berbench.challenges.messages import description
from berbench.git import Git

_REFERENCES = r"(?:[\w./-]*#\d+|https?://\S+/issues/\d+)"
_CLOSING = re.compile(
    rf"^[ *-]*(?:(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?|refs?)(?: issue)?:? {_REFERENCES}"
    rf"(?:(?:,| and|, and) {_REFERENCES})*[.,;]? *)+$\n?",
    re.IGNORECASE | re.MULTILINE,
)


def tidy(text: str) -> str:
    """Without a template's hidden instructions, and the lines that only close an issue."""
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")
    parts = re.split(r"(^```.*?^```|`[^`\n]*`)|<!--.*?-->", text, flags=re.DOTALL | re.MULTILINE)
    text = _CLOSING.sub("", "".join(filter(None, parts)))
    return re.sub(r"\n{3,}", "\n\n", text).strip()


def from_commit_messages(git: Git, landing: Landing) -> str:
    commits = read_commits(git, "--reverse", f"{landing.base}..{landing.fix}")
    ordered = [commit for commit in commits.values() if len(commit.parents) == 1]
    if (last := commits.get(landing.fix)) and len(last.parents) > 1 and landing.number:
        ordered.insert(0, last)
    texts = [landing.title] if landing.number and len(ordered) > 1 else []
    texts += [tidy(description(commit.message)) for commit in ordered]
    # A merge's title is often the subject of its only commit.
    paragraphs = dict.fromkeys(part for text in texts for part in text.split("\n\n") if part)
    return "\n\n".join(paragraphs) + "\n"


def from_texts(*texts: tuple[str, str]) -> str:
    """From the title and body of each issue, or of the pull request."""
    sections = (f"# {title.strip()}\n\n{tidy(body)}".strip() for title, body in texts)
    return "\n\n".join(sections) + "\n"
