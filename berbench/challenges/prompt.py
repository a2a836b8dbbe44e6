"""A challenge's prompt, from the best text that its pull request left behind."""

import logging
import re
from collections.abc import Mapping, Sequence

from berbench.challenges.forge.protocol import Forge, Issue, PullRequest
from berbench.challenges.harvester import Harvester
from berbench.challenges.history import Commit, CommitRange, read_commits
from berbench.challenges.messages import description
from berbench.errors import UserError
from berbench.git import Git

log = logging.getLogger(__name__)

_REFERENCES = r"(?:[\w./-]*#\d+|https?://\S+/issues/\d+)"
_CLOSING = re.compile(
    rf"^[ *-]*(?:(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?|refs?)(?: issue)?:? {_REFERENCES}"
    rf"(?:(?:,| and|, and) {_REFERENCES})*[.,;]? *)+$\n?",
    re.IGNORECASE | re.MULTILINE,
)


def closed_issues(git: Git, forge: Forge, pull: PullRequest, landed: CommitRange) -> list[Issue]:
    """Asks the forge for the issues that a pull request closes."""
    # A keyword in a commit message closes an issue without linking the pull request.
    commits = read_commits(git, f"{landed.base}..{landed.fix}").values()
    return forge.issues(pull, (pull.title, pull.body, *(commit.message for commit in commits)))


def issues_for_prompt(
    harvester: Harvester, id: str, landed: CommitRange, pull: PullRequest | None
) -> list[Issue]:
    """Gives the closed issues, unless `harvest.prompt_source` asks for another text."""
    wanted = harvester.project.settings.harvest.prompt_source
    if not pull or wanted not in ("auto", "issue"):
        return []
    issues = harvester.ask(lambda forge: closed_issues(harvester.git, forge, pull, landed=landed))
    if issues is None:
        return []
    if not issues and wanted == "issue":
        raise UserError(
            f"Pull request {id} closes no issue that can be read.",
            f"Set harvest.prompt_source to auto in "
            f"{harvester.project.where('harvest', 'prompt_source')} to use its description.",
            cause="no_issue",
        )
    if any(issue.may_be_edited for issue in issues):
        log.warning(
            f"{id}: the issue may have been edited after the pull request was opened, and "
            "the API gave no earlier text. Read the prompt for hints at the fix."
        )
    return issues


def choose_prompt(
    harvester: Harvester, landed: CommitRange, pull: PullRequest | None, issues: Sequence[Issue]
) -> tuple[str, str]:
    """Gives the text that `harvest.prompt_source` asks for, or else the best, and its origin."""
    wanted = harvester.project.settings.harvest.prompt_source
    if issues:
        return _from_texts(*((issue.title, issue.body) for issue in issues)), "issue"
    if pull and wanted != "commit_messages" and (wanted != "auto" or _tidy(pull.body)):
        return _from_texts((pull.title, pull.body)), "pr_description"
    if wanted != "commit_messages":
        harvester.warn_once(
            "A prompt made from commit messages is weaker than an issue: it can say too little, "
            "or describe the fix. Read it before you run."
        )
    commits = read_commits(harvester.git, "--reverse", f"{landed.base}..{landed.fix}")
    return from_commit_messages(commits, landed), "commit_messages"


def _tidy(text: str) -> str:
    """Removes a template's hidden instructions, and the lines that only close an issue."""
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")
    parts = re.split(r"(^```.*?^```|`[^`\n]*`)|<!--.*?-->", text, flags=re.DOTALL | re.MULTILINE)
    text = _CLOSING.sub("", "".join(filter(None, parts)))
    return re.sub(r"\n{3,}", "\n\n", text).strip()


def from_commit_messages(commits: Mapping[str, Commit], landed: CommitRange) -> str:
    """Joins what the authors of the commits wrote, each paragraph once. The oldest comes first."""
    ordered = [commit for commit in commits.values() if len(commit.parents) == 1]
    if (last := commits.get(landed.fix)) and len(last.parents) > 1 and landed.number:
        ordered.insert(0, last)
    texts = [_tidy(description(commit.message)) for commit in ordered]
    if landed.number and len(ordered) > 1:
        texts.insert(0, landed.title)
    # A merge's title is often the subject of its only commit.
    paragraphs = dict.fromkeys(part for text in texts for part in text.split("\n\n") if part)
    return "\n\n".join(paragraphs) + "\n"


def _from_texts(*texts: tuple[str, str]) -> str:
    """Joins the title and body of each issue, or of the pull request."""
    sections = (f"# {title.strip()}\n\n{_tidy(body)}".strip() for title, body in texts)
    return "\n\n".join(sections) + "\n"
