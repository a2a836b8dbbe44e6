"""A commit's submodules: where each one's files are, and which cannot be had."""

import hashlib
import os
import posixpath
from collections.abc import Collection, Iterator
from contextlib import suppress

from berbench.git import FETCH_SECONDS, Git, GitError, Remote, without_credentials
from berbench.paths import cache_dir

_unreachable: set[str] = set()  # the URLs that this process has tried in vain


def locate(
    repository: Git, commit: str, skip: Collection[str], url: str = "", prefix: str = ""
) -> Iterator[tuple[str, Git | None, str]]:
    """Yields each submodule's path, a repository that has it or None, and its pinned commit.

    `url` is where `repository` came from, if it has no remote that says so.
    """
    listing = os.fsdecode(repository.run("ls-tree", "-r", "-z", "--full-tree", commit))
    for entry in listing.split("\0"):
        description, _, path = entry.partition("\t")
        if not description.startswith("160000") or (prefix + path).startswith(".ber/"):
            continue
        pinned = description.split()[2]
        found = None
        fetched_from = ""
        if not is_skipped(prefix + path, skip):
            found, fetched_from = _find(repository, commit, path, pinned=pinned, url=url)
        yield prefix + path, found, pinned
        if found:
            yield from locate(found, pinned, skip, url=fetched_from, prefix=f"{prefix}{path}/")


def is_skipped(path: str, skip: Collection[str]) -> bool:
    return any(f"{path}/".startswith(f"{skipped}/") for skipped in skip)


def _find(parent: Git, commit: str, path: str, pinned: str, url: str) -> tuple[Git | None, str]:
    """Looks in the clone, then fetches. Gives the URL too, if the repository is one of ours."""
    checked_out = Git(parent.path / path)
    if (checked_out.path / ".git").exists() and checked_out.commit_id(pinned):
        return checked_out, ""
    name, written = _described(parent, commit, path)
    if name and ".." not in name.split("/"):
        kept = Git(parent.path / parent.text("rev-parse", "--git-path", f"modules/{name}"), True)
        if kept.path.is_dir() and kept.commit_id(pinned):
            return kept, ""
    for candidate in _trusted_urls(parent, name, written, url):
        if fetched := _fetch(candidate, pinned):
            return fetched, candidate
    return None, ""


def _described(parent: Git, commit: str, path: str) -> tuple[str, str]:
    """The submodule's name and URL in that commit's .gitmodules."""
    with suppress(GitError):
        listing = parent.text("config", "-z", "--list", f"--blob={commit}:.gitmodules")
        settings = dict(entry.partition("\n")[::2] for entry in listing.split("\0"))
        for key, value in settings.items():
            if key.endswith(".path") and value.rstrip("/") == path:
                section = key.removesuffix(".path")
                return section.removeprefix("submodule."), settings.get(f"{section}.url", "")
    return "", ""


def _trusted_urls(parent: Git, name: str, written: str, url: str) -> list[str]:
    """The URL that the user has set up, or one on the repository's own host. A file of the
    repository's past does not get to choose another host."""
    with suppress(GitError):
        return [without_credentials(parent.text("config", "--get", f"submodule.{name}.url"))]
    remotes = parent.remotes()
    url = url or remotes.get("origin") or next(iter(remotes.values()), "")
    ours = Remote.parse(url)
    theirs = Remote.parse(written)
    start = url.rpartition(ours.path)[0] if ours and ours.path else ""
    if url and written.startswith(("./", "../")):
        base = ours.path if ours else url.removeprefix("file://")
        path = posixpath.normpath(posixpath.join(base, written))
        return [start + path] if start or path.startswith("/") else []
    if start and ours and theirs and ours.host == theirs.host:
        return [f"{start}{theirs.path}.git"]  # by the protocol that works for this user
    return []


def _fetch(url: str, pinned: str) -> Git | None:
    """Fetches into the cache, and leaves the user's clone as it is."""
    from filelock import FileLock

    folder = cache_dir() / "submodules" / hashlib.sha256(os.fsencode(url)).hexdigest()[:32]
    ours = Git(folder, private=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.is_dir():
            Git.create(folder)
        # Not every server gives out a commit by its id.
        for wanted in (["--depth=1", "--", url, pinned], ["--", url, "+refs/*:refs/all/*"]):
            if not ours.commit_id(pinned) and url not in _unreachable:
                try:  # with the user's settings, which have the credentials
                    env = {"GIT_DIR": str(folder)}
                    Git(folder).run("fetch", "-q", *wanted, env=env, timeout_seconds=FETCH_SECONDS)
                except GitError:
                    if pinned not in wanted:
                        _unreachable.add(url)
        return ours if ours.commit_id(pinned) else None
