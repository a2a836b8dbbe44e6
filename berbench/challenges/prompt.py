"""A challenge's prompt, from the best text that its pull request left behind."""

import logging
import re
from dataclasses import dataclass

from berbench.challenges.forge.protocol import PullRequest
from berbench.challenges.harvester import Harvester
from berbench.challenges.history import CommitRange, read_commits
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


@dataclass(frozen=True)
class Prompt:
    text: str
    source: str  # issue, pr_description or commit_messages
    issues: tuple[str, ...] = ()  # their URLs


def choose_prompt(
    harvester: Harvester, id: str, landed: CommitRange, pull: PullRequest | None
) -> Prompt:
    """Takes the text that `harvest.prompt_source` asks for, or else the best that there is."""
    wanted = harvester.project.settings.harvest.prompt_source
    if pull and wanted in ("auto", "issue"):
        # A keyword in a commit message closes an issue without linking the pull request.
        commits = read_commits(harvester.git, f"{landed.base}..{landed.fix}").values()
        texts = (pull.title, pull.body, *(commit.message for commit in commits))
        issues = harvester.ask(lambda forge: forge.issues(pull, texts))
        if issues:
            if any(issue.may_be_edited for issue in issues):
                log.warning(
                    f"{id}: the issue may have been edited after the pull request was opened, and "
                    "the API gave no earlier text. Read the prompt for hints at the fix."
                )
            text = _from_texts(*((issue.title, issue.body) for issue in issues))
            return Prompt(text, "issue", tuple(issue.url for issue in issues if issue.url))
        if wanted == "issue" and issues is not None:
            raise UserError(
                f"Pull request {id} closes no issue that can be read.",
                f"Set harvest.prompt_source to auto in "
                f"{harvester.project.where('harvest', 'prompt_source')} to use its description.",
            )
    if pull and wanted != "commit_messages" and (wanted != "auto" or _tidy(pull.body)):
        return Prompt(_from_texts((pull.title, pull.body)), "pr_description")
    if wanted != "commit_messages":
        harvester.warn_once(
            "A prompt made from commit messages is weaker than an issue: it can say too little, "
            "or describe the fix. Read it before you run."
        )
    return Prompt(from_commit_messages(harvester.git, landed), "commit_messages")


def _tidy(text: str) -> str:
    """Removes a template's hidden instructions, and the lines that only close an issue."""
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")
    parts = re.split(r"(^```.*?^```|`[^`\n]*`)|<!--.*?-->", text, flags=re.DOTALL | re.MULTILINE)
    text = _CLOSING.sub("", "".join(filter(None, parts)))
    return re.sub(r"\n{3,}", "\n\n", text).strip()


def from_commit_messages(git: Git, landed: CommitRange) -> str:
    """Joins what the authors of the commits wrote, each paragraph once."""
    commits = read_commits(git, "--reverse", f"{landed.base}..{landed.fix}")
    ordered = [commit for commit in commits.values() if len(commit.parents) == 1]
    if (last := commits.get(landed.fix)) and len(last.parents) > 1 and landed.number:
        ordered.insert(0, last)
    texts = [landed.title] if landed.number and len(ordered) > 1 else []
    texts += [_tidy(description(commit.message)) for commit in ordered]
    # A merge's title is often the subject of its only commit.
    paragraphs = dict.fromkeys(part for text in texts for part in text.split("\n\n") if part)
    return "\n\n".join(paragraphs) + "\n"


def _from_texts(*texts: tuple[str, str]) -> str:
    """Joins the title and body of each issue, or of the pull request."""
    sections = (f"# {title.strip()}\n\n{_tidy(body)}".strip() for title, body in texts)
    return "\n\n".join(sections) + "\n"
