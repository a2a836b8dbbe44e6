"""GitLab, hosted or self-managed."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

from berbench.challenges.forge.client import SMALL_PAGE, ForgeClient
from berbench.challenges.forge.protocol import (
    GITLAB_KEYWORDS,
    ForgeError,
    Issue,
    NotFound,
    PullRequest,
    authorship_of,
    closed_by,
    read_issues,
    seconds,
)


def _project(path: str) -> str:
    return f"/projects/{quote(path, safe='')}"


class GitLab:
    def __init__(self, client: ForgeClient) -> None:
        self._client = client
        self._requests = f"{_project(client.site.path)}/merge_requests"

    def name(self) -> str:
        with self._client.reading():
            project = self._client.get(_project(self._client.site.path))
            return str(project["path_with_namespace"])

    def pull_request(self, number: int) -> PullRequest:
        with self._client.reading():
            return _pull_request(self._client.get(f"{self._requests}/{number}"))

    def merged_since(self, time: int) -> Iterator[PullRequest]:
        after = f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%SZ}"
        with self._client.reading():
            items = self._client.pages(self._requests, state="merged", updated_after=after)
            yield from (pull for pull in map(_pull_request, items) if pull.merged)

    def commits(self, pull: PullRequest) -> list[str]:
        with self._client.reading():
            return [
                authorship_of(
                    item.get("author_email"),
                    seconds(item.get("authored_date")),
                    item.get("message") or item["title"],
                )
                for item in self._client.pages(f"{self._requests}/{pull.number}/commits")
            ]

    def paths(self, pull: PullRequest) -> set[str]:
        with self._client.reading(), suppress(NotFound):
            # Some versions answer 500 to a page of more than 30 diffs.
            files = self._client.pages(f"{self._requests}/{pull.number}/diffs", SMALL_PAGE)
            return {file[key] for file in files for key in ("old_path", "new_path")}
        return set()

    def issues(self, pull: PullRequest, texts: Sequence[str]) -> list[Issue]:
        items = []
        fault = ""
        try:
            with self._client.reading():
                linked = self._client.pages(f"{self._requests}/{pull.number}/closes_issues")
                # An external tracker's entries have a title and nothing else.
                items = [item for item in linked if "iid" in item]
        except ForgeError as error:
            fault = error.message
        if not items:
            named = closed_by(texts, GITLAB_KEYWORDS, self._client.site.path)
            items = [{"project_id": path, "iid": number} for path, number in named]

        def read(item: Any) -> Issue:
            with self._client.reading():
                return self._issue(item, pull.opened)

        return read_issues(pull, items, read, fault)

    def _issue(self, item: Any, opened: int) -> Issue:
        if "description" not in item:
            item = self._client.get(f"{_project(str(item['project_id']))}/issues/{item['iid']}")
        # GitLab's API keeps no earlier descriptions.
        touched = seconds(item.get("updated_at")) > opened
        return Issue(
            item.get("web_url") or "",
            item["title"],
            item["description"] or "",
            may_be_edited=touched,
        )


def _pull_request(item: Any) -> PullRequest:
    merge = item.get("merge_commit_sha") or ""
    squash = item.get("squash_commit_sha") or ""
    head = item.get("sha") or ""
    refs = item.get("diff_refs") or {}
    return PullRequest(
        number=int(item["iid"]),
        title=item.get("title") or "",
        body=item.get("description") or "",
        url=item.get("web_url") or "",
        merged=item["state"] == "merged",
        opened=seconds(item.get("created_at") or item.get("merged_at")),
        target=item.get("target_branch") or "",
        landed=merge or squash or head,
        heads=(head, squash),
        branch_point="" if merge or squash else refs.get("base_sha") or "",
        squashed=bool(squash and not merge),
        merged_at=seconds(item.get("merged_at")),
    )
