"""What in a prompt would lead an agent to the published fix: numbers, URLs and commit ids."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from berbench.git import Git, Remote

_HEX = re.compile(r"(?<![\w#-])[0-9a-f]{7,40}(?![\w-])", re.IGNORECASE)
_URL_REST = r"""(?:[^\s<>()\[\]"'`]*[^\s<>()\[\]"'`.,;:!?])?"""
_PAGE = re.compile(r"(?:/-)?/(?:pulls?|pull-requests|merge_requests|issues|work_items)/(\d+).*")
_GONE = "\0"
_LEAD_IN = (
    r"(?:\b(?:(?:clos|resolv)(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|implements|refs?|see(?: also)?"
    r"|related to|in|commit|issues?|pull request|merge request|PR|MR)\b:? *)"
)
# The bounds on repeats, here and below, keep the time in proportion to the text.
_GAP = rf"{_LEAD_IN}{{0,9}}{_GONE}(?:(?:,| and|, and)? *{_LEAD_IN}{{0,9}}{_GONE})*"


@dataclass(frozen=True)
class Identifiers:
    git: Git
    number: str  # of the pull request; empty without one
    commits: tuple[str, ...]
    urls: tuple[str, ...]  # of the repository, the pull request and its issues
    issues: tuple[str, ...] = ()  # the numbers of further issues

    def find(self, text: str) -> list[tuple[int, str, str]]:
        """Lists each identifier's line number, kind and text."""
        patterns = self._patterns(text)
        found = []
        for number, line in enumerate(text.split("\n"), 1):
            for kind, pattern in patterns:
                found += [(number, kind, match[0]) for match in pattern.finditer(line)]
                line = pattern.sub(" ", line)
        return found

    def remove(self, text: str) -> str:
        """Takes the identifiers out. Lines without one stay as they are."""
        while self.find(text):  # again, in case a removal joined the halves of another
            patterns = [pattern for _, pattern in self._patterns(text)]
            lines = (_without(patterns, line) for line in text.split("\n"))
            text = "\n".join(line for line in lines if line is not None)
            text = re.sub(r"\n{3,}", "\n\n", text).strip("\n") + "\n"
        return text

    def _patterns(self, text: str) -> list[tuple[str, re.Pattern[str]]]:
        patterns = dict(self._fixed_patterns)
        if ids := self._commit_ids({word.lower() for word in _HEX.findall(text)}):
            patterns["a commit id"] = rf"(?<![\w#-])(?:{'|'.join(ids)})(?![\w-])"
        return [(kind, re.compile(pattern, re.IGNORECASE)) for kind, pattern in patterns.items()]

    @cached_property
    def _fixed_patterns(self) -> dict[str, str]:
        remotes = [remote for url in self.urls if (remote := Remote.parse(url))]
        paths = {_PAGE.sub("", "/" + remote.path)[1:] for remote in remotes} - {""}
        numbers = {page[1] for remote in remotes if (page := _PAGE.search(remote.path))}
        patterns = {}
        if paths:
            # On any host, since the raw files, the API and mirrors all serve the same path.
            host = r"(?:(?:[a-z+]+://|[\w.-]+@)[\w.@:-]+?|[\w-]+(?:\.[\w-]+)+)"
            patterns["the repository's URL"] = (
                rf"(?<![\w.@/-]){host}[:/](?:repos/)?(?:{_either(paths)})(?:\.git)?"
                rf"(?![\w-]|\.\w){_URL_REST}"
            )
            patterns["a reference to the repository"] = (
                rf"(?<![\w/])(?:{_either(paths)})(?:[#!]\d+|@[0-9a-f]{{7,40}})\b"
            )
        if self.number:
            patterns["the pull request's URL"] = (
                r"https?://\S{1,500}/(?:pulls?|pull-requests|merge_requests)"
                rf"/{self.number}\b{_URL_REST}"
            )
            patterns["the pull request's number"] = _numbered([self.number])
        if issues := {*numbers, *self.issues} - {self.number}:
            patterns["the issue's number"] = _numbered(issues)
        return patterns

    def _commit_ids(self, words: set[str]) -> list[str]:
        """Picks the words that name a commit here, as a checksum in a bug report does not."""
        known = {word for word in words if any(id.startswith(word) for id in self.commits)}
        others = sorted(word for word in words - known if not word.isdigit())
        if others and (self.git.path / ".git").exists():
            asked = "".join(f"{word}\n" for word in others).encode()
            kinds = self.git.text("cat-file", "--batch-check=%(objecttype)", stdin=asked)
            pairs = zip(others, kinds.splitlines(), strict=True)
            known |= {word for word, kind in pairs if kind == "commit"}
        return sorted(known)


def _either(words: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(words, key=lambda word: (-len(word), word))))


def _numbered(numbers: Iterable[str]) -> str:
    number = f"(?:{_either(numbers)})"
    named = r"\b(?:PR|MR|GH|pull[ -]request|merge[ -]request|issue|pull)[ :/-]{0,2}[#!]?"
    return rf"(?:{named}|(?<![\w&])[#!]){number}(?!\w|\.\d)|[:{{](?:pr|issue)[:}}]`{number}`"


def _without(patterns: Iterable[re.Pattern[str]], line: str) -> str | None:
    """Gives the line without its identifiers, or None if nothing else was on it."""

    def replacement(match: re.Match[str]) -> str:
        file = re.search(r"/(?:blob|blame)/[^/]+/([^#?]+)", match[0])
        return file[1] if file else _GONE  # a link to a file still says where to look

    marked = line
    for pattern in patterns:
        marked = pattern.sub(replacement, marked)
    if _GONE not in marked:
        return marked
    indent = line[: len(line) - len(line.lstrip())]
    marked = re.sub(rf"!?\[([^\]]{{0,500}})\]\({_GONE}\)|^\s*\[[^\]]*\]: {_GONE}$", r"\1", marked)
    marked = re.sub(rf"`{_GONE}`|<{_GONE}>", _GONE, marked)
    marked = re.sub(rf"[(\[]{_GAP}[)\]]", _GONE, marked, flags=re.IGNORECASE)
    marked = re.sub(rf"(?:^|(?<=[.!?] )){_GAP}[.:,]? *", "", marked.strip(), flags=re.IGNORECASE)
    marked = re.sub(rf"(?:,|(?<! )) *{_GAP}", "", marked, flags=re.IGNORECASE)
    return indent + marked.rstrip() if re.search(r"\w", marked) else None
