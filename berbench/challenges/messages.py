"""What a commit's message says about the pull request that it landed."""

import re
from typing import NamedTuple

_URL = r"https?://[^/\s]+/(?P<repository>\S+?)/(?:-/)?(?:pulls?|merge_requests)/(?P<number>\d+)"
_SUBJECTS = [
    re.compile(pattern)
    for pattern in (
        r"Merge pull request #(?P<number>\d+) in \S+ from (?P<branch>\S+) to ",  # Bitbucket Server
        r"Merge pull request #(?P<number>\d+)(?: from (?:(?P<owner>[^/\s]+)/)?(?P<branch>\S+))?",
        r"Merge pull request (?P<number>\d+) from (?P<branch>\S+) into ",  # Azure DevOps
        r"Merge pull request '(?P<title>.*)' \([#!](?P<number>\d+)\) from (?P<branch>\S+)",  # Gitea
        r"Merged in (?P<branch>\S+) \(pull request #(?P<number>\d+)\)",  # Bitbucket Cloud
        r"Pull request #(?P<number>\d+): (?P<title>.*)",  # Bitbucket Server
        r"Merged PR (?P<number>\d+): (?P<title>.*)",  # Azure DevOps
        r"Merge #(?P<number>\d+)(?P<batch>(?: #\d+)*)$",  # bors
        r"(?:Auto|Rollup) merge of #(?P<number>\d+)\b",  # homu
    )
]
_SUBJECT_STARTS = ("Merge", "Pull request", "Auto merge", "Rollup merge")
_REVIEWERS = re.compile(r" r=\S+(?: a=\S+)?$")  # as bors appends them
_SUFFIX = re.compile(r"\([#!](\d+)\)\.?$")
_BODY_LINES = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"^See merge request (?P<repository>[\w./-]+)?!(?P<number>\d+)\s*$",
        rf"^(?:See merge request|PR-URL:|Pull Request resolved:|Reviewed-on:|Part-of:) <?{_URL}",
    )
]
_GITLAB_SUBJECT = re.compile(r"Merge branch '(?P<branch>[^']+)' into '?(?P<target>[^'\s]+)")
_REVERT = re.compile(
    r"""[Rr]evert(?:s|ed|ing)?(?::|\(.*\):| ["'#]| (?:PR|pull request|commit)\b)"""
)
_LONG_LIVED = (
    r"(?:main|master|trunk|stable|dev|develop|development|next|staging|production"
    r"|(?:releases?|stable|maint|maintenance|support)(?:[/_-]v?\d[\w.-]*)?"
    r"|v?\d+(?:\.\d+)*(?:\.x|\.\d+|[.x]*[_-](?:maintenance|maint|stable|release|branch)))"
)
LONG_LIVED_BRANCH = re.compile(_LONG_LIVED, re.IGNORECASE)
_SYNC_TITLE = re.compile(
    r"(?:\w+: )?(?:merge|sync|back-?merge|forward[ -]?merge) "
    r"(?:(?:remote-tracking )?branch |from )?"
    rf"[`'\"]?(?:\w+/)?{_LONG_LIVED}[`'\"]?(?: branch)?(?:\.?$| (?:back )?(?:in ?to|to|with|->) )",
    re.IGNORECASE,
)
_TRAILER = re.compile(
    r"(?:[\w-]+-(?:by|to|on|id|url|with)|Part-of|Pull Request resolved|Differential Revision"
    r"|Reviewed By|Refs?|Cc): |See merge request |\(cherry picked from commit |-{5,}$"
    r"|Merge in \S+ from \S+ to \S+$|Related work items: ",
    re.IGNORECASE,
)


class Mention(NamedTuple):
    """A commit's claim to have landed a pull request."""

    number: int
    title: str
    certain: bool = True  # a plain `(#N)` may have been typed by hand, and name an issue
    branch: str = ""
    owner: str = ""  # of the branch
    repository: str = ""
    batch: tuple[int, ...] = ()  # the other pull requests that landed in the same commit

    @property
    def reverts(self) -> bool:
        return bool(_REVERT.match(self.title)) or self.branch.startswith("revert-")

    def syncs(self, own_owner: str) -> bool:
        """Whether it only carries one long-lived branch into another."""
        own_branch = self.branch and self.owner.lower() in ("", own_owner.lower())
        return bool(
            (own_branch and LONG_LIVED_BRANCH.fullmatch(self.branch))
            or _SYNC_TITLE.match(self.title)
        )


def mention(message: str) -> Mention | None:
    """Finds the pull request that a commit's message names."""
    subject, _, body = message.partition("\n")
    subject = subject.strip()
    if subject.startswith(_SUBJECT_STARTS):
        for pattern in _SUBJECTS:
            if match := pattern.match(subject):
                return _mention(match.groupdict(""), _first_line(body) or subject)
    title = subject
    if suffix := _SUFFIX.search(subject):
        title = subject[: suffix.start()].strip()
    if "!" in body or "://" in body:
        for pattern in _BODY_LINES:
            # The last one: a description may quote the message of an earlier merge.
            for match in reversed(list(pattern.finditer(body))):
                if suffix and suffix[1] != match["number"] and "merge request" not in match[0]:
                    continue  # a backport keeps the trailers of its original
                if merge := _GITLAB_SUBJECT.match(subject):
                    fields = match.groupdict("") | merge.groupdict("")
                    return _mention(fields, _first_line(body) or subject)
                return _mention(match.groupdict(""), title)
    if suffix:
        return Mention(int(suffix[1]), title, certain=False)
    return None


def _mention(fields: dict[str, str], title: str) -> Mention:
    number = int(fields["number"])
    title = (fields.get("title") or title).removeprefix(f"{number}: ")
    branch = fields.get("branch", "")
    if branch == fields.get("target"):  # only a fork's branch can have the name of its target
        branch = ""
    if " r=" in title:
        title = _REVIEWERS.sub("", title)
    batch: tuple[int, ...] = ()
    if others := fields.get("batch"):
        batch = tuple(map(int, others.split(" #")[1:]))
    owner = fields.get("owner", "")
    repository = fields.get("repository", "")
    return Mention(number, title, branch=branch, owner=owner, repository=repository, batch=batch)


def _first_line(body: str) -> str:
    for line in map(str.strip, body.splitlines()):
        if line and not _TRAILER.match(line):
            return line
    return ""


def description(message: str) -> str:
    """Gives what the message's author wrote, less what the forge and the reviewers added."""
    subject, *body = message.strip().splitlines() or [""]
    lines = [line.rstrip() for line in body if not _TRAILER.match(line.strip())]
    if found := mention(message):
        generated = _is_generated(subject)
        subject = found.title
        first = next((line for line in lines if line), "")
        if subject and subject in first and generated:
            lines.remove(first)
        elif _is_generated(subject):
            subject = ""
    rest = "\n".join(lines).strip("\n")
    return f"{subject}\n\n{rest}".strip()


def _is_generated(subject: str) -> bool:
    return any(pattern.match(subject) for pattern in (*_SUBJECTS, _GITLAB_SUBJECT))
