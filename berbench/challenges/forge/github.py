"""GitHub, GitHub Enterprise Server, and GitHub with data residency."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from berbench.challenges.forge.client import ForgeClient
from berbench.challenges.forge.protocol import (
    GITHUB_KEYWORDS,
    ForgeError,
    Issue,
    NotFound,
    PullRequest,
    Unusable,
    authorship_of,
    closed_by,
    read_issues,
    seconds,
)

_MOST_FILES = 3000
_ISSUE_FIELDS = """
  url title body lastEditedAt
  userContentEdits(first: 100) { nodes { editedAt deletedAt diff } }
  timelineItems(first: 100, itemTypes: [RENAMED_TITLE_EVENT]) {
    nodes { ... on RenamedTitleEvent { createdAt previousTitle } }
  }"""
_QUERY = """query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) { %s(number: $number) { %s } }
}"""


class GitHub:
    def __init__(self, client: ForgeClient) -> None:
        self._client = client
        self._path = client.site.path
        self._repo = f"/repos/{self._path}"
        # Later versions no longer give merge_commit_sha.
        client.headers["X-GitHub-Api-Version"] = "2022-11-28"
        client.headers["Accept"] = "application/vnd.github+json"
        self._graphql_fault = ""  # why the last query's answer may lack something
        self._has_graphql = bool(client.token_origin)

    def name(self) -> str:
        with self._client.reading():
            return str(self._client.get(self._repo)["full_name"])

    def pull_request(self, number: int) -> PullRequest:
        with self._client.reading():
            pull = _pull_request(self._client.get(f"{self._repo}/pulls/{number}"))
            if pull.merged and not pull.landed:
                return replace(pull, landed=self._landed(number))
            return pull

    def merged_since(self, time: int) -> Iterator[PullRequest]:
        with self._client.reading():
            path = f"{self._repo}/pulls"
            for item in self._client.pages(path, state="closed", sort="updated", direction="desc"):
                if 0 < seconds(item.get("updated_at")) < time:
                    return
                if (pull := _pull_request(item)).merged:
                    yield pull

    def commits(self, pull: PullRequest) -> list[str]:
        with self._client.reading():
            items = self._client.pages(f"{self._repo}/pulls/{pull.number}/commits")
            commits = ((item["commit"].get("author") or {}, item["commit"]) for item in items)
            return [
                authorship_of(author.get("email"), seconds(author.get("date")), commit["message"])
                for author, commit in commits
            ]

    def paths(self, pull: PullRequest) -> set[str]:
        with self._client.reading(), suppress(NotFound):
            files = list(self._client.pages(f"{self._repo}/pulls/{pull.number}/files"))
            names = (file.get(key) for file in files for key in ("filename", "previous_filename"))
            if len(files) < _MOST_FILES:  # or else the list is cut short
                return set(filter(None, names))
        return set()

    def issues(self, pull: PullRequest, texts: Sequence[str]) -> list[Issue]:
        fields = f"closingIssuesReferences(first: 20) {{ nodes {{ {_ISSUE_FIELDS} }} }}"
        linked = self._query("pullRequest", self._path, pull.number, fields)
        fault = self._graphql_fault
        with self._client.reading():
            if nodes := _nodes(linked, "closingIssuesReferences"):
                return [_as_it_read(node, pull.opened) for node in nodes]
            if (linked.get("closingIssuesReferences") or {}).get("nodes"):
                fault = fault or "the token has no access to them"
        # Keywords make no link in a pull request to a maintenance branch.
        named = closed_by(texts, GITHUB_KEYWORDS, self._path)

        def read(issue: tuple[str, int]) -> Issue | None:
            with self._client.reading():
                return self._issue(*issue, pull.opened)

        return read_issues(pull, named, read, fault)

    def _issue(self, path: str, number: int, opened: int) -> Issue | None:
        if node := self._query("issue", path, number, _ISSUE_FIELDS):
            return _as_it_read(node, opened)
        item = self._client.get(f"/repos/{path}/issues/{number}")
        if item.get("pull_request") is not None:
            return None  # its text describes a fix
        title = item["title"]
        touched = seconds(item.get("updated_at")) > opened
        if touched:
            events = self._events(path, number)
            later = (e for e in events if e["event"] == "renamed" and _after(e, opened))
            title = next((event["rename"]["from"] for event in later), title)
        return Issue(
            item.get("html_url") or "", title, item.get("body") or "", may_be_edited=touched
        )

    def _landed(self, number: int) -> str:
        found = self._query("pullRequest", self._path, number, "mergeCommit { oid }")
        if commit := found.get("mergeCommit"):
            return str(commit["oid"])
        merges = (event for event in self._events(self._path, number) if event["event"] == "merged")
        return next((event.get("commit_id") or "" for event in merges), "")

    def _events(self, path: str, number: int) -> Iterator[Any]:
        with suppress(NotFound):
            yield from self._client.pages(f"/repos/{path}/issues/{number}/events")

    def _query(self, kind: str, path: str, number: int, fields: str) -> Any:
        """Asks GraphQL. Without a token or an answer it gives nothing, and REST is asked."""
        if not self._has_graphql:
            return {}
        owner, _, name = path.partition("/")
        variables = {"owner": owner, "name": name, "number": number}
        try:
            with self._client.reading():
                data, said = self._client.graphql(_QUERY % (kind, fields), variables)
                self._graphql_fault = said and f"GraphQL answered: {said}"
                return (data.get("repository") or {}).get(kind) or {}
        except ForgeError as error:
            self._graphql_fault = f"for GraphQL, {error.message}"
            self._has_graphql = not isinstance(error, NotFound | Unusable)
            return {}


def _pull_request(item: Any) -> PullRequest:
    head = item.get("head") or {}
    base = item.get("base") or {}
    return PullRequest(
        number=int(item["number"]),
        title=item.get("title") or "",
        body=item.get("body") or "",
        url=item.get("html_url") or "",
        merged=bool(item.get("merged") or item.get("merged_at")),
        opened=seconds(item.get("created_at") or item.get("merged_at")),
        target=base.get("ref") or "",
        landed=item.get("merge_commit_sha") or "",
        heads=(head.get("sha") or "",),
        earlier=base.get("sha") or "",
        merged_at=seconds(item.get("merged_at")),
    )


def _nodes(parent: Any, name: str) -> list[Any]:
    return list(filter(None, (parent.get(name) or {}).get("nodes") or ()))


def _after(event: Any, time: int) -> bool:
    return seconds(event.get("created_at") or event.get("createdAt")) > time


def _as_it_read(node: Any, time: int) -> Issue:
    """Gives the issue with the title and the body that it had at `time`."""
    renames = [event for event in _nodes(node, "timelineItems") if _after(event, time)]
    title = renames[0]["previousTitle"] if renames else node["title"]
    body = node.get("body") or ""
    edited = seconds(node.get("lastEditedAt")) > time
    if edited:
        # Each entry holds the whole text of a revision. The oldest is the original.
        edits = sorted(_nodes(node, "userContentEdits"), key=lambda edit: seconds(edit["editedAt"]))
        earlier = [edit for edit in edits if seconds(edit["editedAt"]) <= time]
        if not earlier and len(edits) > 1:
            earlier = edits[:1]
        kept = [edit for edit in earlier if edit.get("diff") and not edit.get("deletedAt")]
        if kept:
            body = kept[-1]["diff"]
            edited = False
    return Issue(node.get("url") or "", title, body, may_be_edited=edited)
