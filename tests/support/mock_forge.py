"""GitHub's and GitLab's APIs on loopback, for pull requests that exist in a real repository."""

import json
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

OPENED = "2020-06-01T00:00:00Z"
BEFORE, AFTER = "2020-05-01T00:00:00Z", "2020-07-01T00:00:00Z"
RESET = (0, {}, "")
_PAGE_SIZE = 2  # small, so that every listing has pages


@dataclass
class Request:
    path: str
    query: dict
    headers: dict
    body: dict | None


@dataclass
class MockForge:
    """`script` holds (status, headers, body) answers that come before the usual ones.

    `trouble` may give such an answer in place of any usual one. `RESET` drops the connection.
    """

    provider: str = "github"
    path: str = "example/shop"
    token: str = ""  # when set, the repository is private
    pulls: dict = field(default_factory=dict)
    issues: dict = field(default_factory=dict)
    script: list = field(default_factory=list)
    trouble: Callable = lambda request: None
    requests: list = field(default_factory=list)

    def __enter__(self):
        forge = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                url, size = urlsplit(self.path), int(self.headers.get("Content-Length", 0))
                headers = {name.lower(): value for name, value in self.headers.items()}
                body = json.loads(self.rfile.read(size)) if size else None
                request = Request(url.path, dict(parse_qsl(url.query)), headers, body)
                forge.requests.append(request)
                usual = forge.trouble(request) or forge.answer(request)
                status, headers, body = (forge.script or [usual]).pop(0)
                if not status:
                    return
                data = body.encode() if isinstance(body, str) else json.dumps(body).encode()
                self.send_response(status)
                for name, value in {**headers, "Content-Length": len(data)}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(data)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.api_url = f"{self.origin}/api/{'v3' if self.provider == 'github' else 'v4'}"
        self.web = f"https://{self.provider}.com/{self.path}"
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def add_pull(self, repo, number, start, head, landed, closes=(), **fields):
        """The branch went from `start` to `head`. `fields` replace those of the API's answer."""
        commits = []
        for id in repo.git("rev-list", "--reverse", f"{start}..{head}").split():
            email, date, message = repo.git("log", "-1", "--format=%ae%n%aI%n%B", id).split("\n", 2)
            commits.append((email, date, message))
        files = repo.git("diff", "--name-only", "-z", f"{start}...{head}").split("\0")[:-1]
        item = {"title": f"Title of change {chr(65 + number % 26)}", "created_at": OPENED}
        item |= {"merged_at": AFTER, "updated_at": "2100-01-01T00:00:00Z"}
        if self.provider == "github":
            item |= {"number": number, "state": "closed", "body": None, "user": None}
            item |= {"html_url": f"{self.web}/pull/{number}", "merge_commit_sha": landed}
            item |= {"head": {"sha": head, "repo": None}, "base": {"ref": "main", "sha": start}}
        else:
            item |= {"id": 9000 + number, "iid": number, "state": "merged", "description": None}
            item |= {"web_url": f"{self.web}/-/merge_requests/{number}", "target_branch": "main"}
            item |= {"sha": head, "merge_commit_sha": landed, "squash_commit_sha": None}
            item |= {"diff_refs": {"base_sha": start, "start_sha": start, "head_sha": head}}
        self.pulls[number] = {"item": item | fields, "commits": commits, "files": files}
        self.pulls[number]["closes"] = closes

    def add_issue(self, number, title, body, later_title=None, later_body=None, **fields):
        """The `later_` texts are from an edit after the pull request was opened."""
        self.issues[number] = (title, body, later_title, later_body, fields)

    def answer(self, request):
        sent = request.headers.get("authorization", "").removeprefix("Bearer ")
        if self.token and sent not in ("", self.token):
            return 401, {}, {"message": "Bad credentials"}
        if request.path == "/api/graphql":
            return (200, {}, self._graphql(request.body)) if sent else (401, {}, {})
        project = f"repos/{self.path}" if self.provider == "github" else None
        root = (
            f"{urlsplit(self.api_url).path}/{project or 'projects/' + quote(self.path, safe='')}/"
        )
        found = None
        if f"{request.path}/" == root and self.token in ("", sent):
            found = {"full_name": self.path, "path_with_namespace": self.path}
        if request.path.startswith(root) and self.token in ("", sent):
            kind, number, part = [*request.path.removeprefix(root).split("/"), "", ""][:3]
            route = self._github if self.provider == "github" else self._gitlab
            found = route(request, kind, int(number or 0), part)
        if found is None:
            return 404, {}, {"message": "Not Found"}
        return self._page(request, found) if isinstance(found, list) else (200, {}, found)

    def _page(self, request, items):
        page, headers = int(request.query.get("page", 1)), {}
        if page * _PAGE_SIZE < len(items):
            url = f"{self.origin}{request.path}?{urlencode(request.query | {'page': page + 1})}"
            github = self.provider == "github"
            headers = {"Link": f'<{url}>; rel="next"'} if github else {"x-next-page": page + 1}
        return 200, headers, items[(page - 1) * _PAGE_SIZE : page * _PAGE_SIZE]

    def _github(self, request, kind, number, part):
        def versioned(item):
            pinned = request.headers.get("x-github-api-version") == "2022-11-28"
            return item if pinned else item | {"merge_commit_sha": None}

        pull = self.pulls.get(number)
        if kind == "pulls" and not number:
            return [versioned(pull["item"]) for pull in reversed(self.pulls.values())]
        if kind == "pulls" and pull:
            commits = [
                {"commit": {"author": {"email": email, "date": date}, "message": message}}
                for email, date, message in pull["commits"]
            ]
            files = [{"filename": name} for name in pull["files"]]
            return {"": versioned(pull["item"]), "commits": commits, "files": files}.get(part)
        if kind == "issues" and pull:
            as_issue = {"title": pull["item"]["title"], "body": "A fix.", "pull_request": {}}
            return pull.get("events", []) if part else as_issue
        if kind == "issues" and number in self.issues:
            title, _, later_title, _, _ = self.issues[number]
            renamed = {"event": "renamed", "created_at": AFTER, "rename": {"from": title}}
            return [renamed] * bool(later_title) if part else self._issue(number)
        return None

    def _gitlab(self, request, kind, number, part):
        if kind == "merge_requests" and not number:
            listed = (pull["item"] for pull in reversed(self.pulls.values()))
            return [{k: v for k, v in item.items() if k != "diff_refs"} for item in listed]
        if kind == "merge_requests" and (pull := self.pulls.get(number)):
            keys = ("author_email", "authored_date", "message")
            return {
                "": pull["item"],
                "commits": [dict(zip(keys, each, strict=True)) for each in pull["commits"][::-1]],
                "diffs": [{"old_path": name, "new_path": name} for name in pull["files"]],
                "closes_issues": [
                    self._issue(each) if each in self.issues else {"id": each, "title": "External"}
                    for each in pull["closes"]
                ],
            }.get(part)
        return self._issue(number) if kind == "issues" and number in self.issues else None

    def _issue(self, number):
        title, body, later_title, later_body, fields = self.issues[number]
        item = {"title": later_title or title}
        item["updated_at"] = AFTER if later_title or later_body else BEFORE
        if self.provider == "github":
            item |= {"body": later_body or body, "html_url": f"{self.web}/issues/{number}"}
        else:
            item |= {"iid": number, "project_id": 1, "description": later_body or body}
            item["web_url"] = f"{self.web}/-/issues/{number}"
        return item | fields

    def _graphql(self, body):
        kind, number = re.search(r"(pullRequest|issue)\(", body["query"])[1], body["variables"]
        number, found = number["number"], None
        if kind == "issue" and number in self.issues:
            found = self._issue_node(number)
        elif kind == "pullRequest" and (pull := self.pulls.get(number)):
            nodes = [self._issue_node(n) if n in self.issues else None for n in pull["closes"]]
            found = {"closingIssuesReferences": {"nodes": nodes}}
            found["mergeCommit"] = pull.get("mergeCommit")
        errors = {} if found else {"errors": [{"type": "NOT_FOUND"}]}
        return {"data": {"repository": {kind: found}}, **errors}

    def _issue_node(self, number):
        title, body, later_title, later_body, _ = self.issues[number]
        item = self._issue(number)
        edits = [{"editedAt": AFTER, "diff": later_body}, {"editedAt": BEFORE, "diff": body}]
        renames = [{"createdAt": AFTER, "previousTitle": title}]
        return {
            "url": item["html_url"],
            "title": item["title"],
            "body": item["body"],
            "lastEditedAt": AFTER if later_body else None,
            "userContentEdits": {"nodes": edits if later_body else []},
            "timelineItems": {"nodes": renames if later_title else []},
        }
