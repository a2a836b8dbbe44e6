"""The tags at or before a base commit, for a project that takes its version from them.

A sandbox gets no history. Each tag stands on an empty commit of ours, as far behind the base as
the real one is, so that `git describe` gives the same tag and distance as in a clone.
"""

import os

from berbench.git import Git

_EXACT = 5  # how many of the latest tagged commits get their true distance, at a git call each
_SOMEBODY = "base <base@example.invalid>"
_YEAR_2000 = 946684800


def list_tags(repository: Git, commit: str) -> str:
    """Lists the tags that `commit` reaches, the oldest first, as lines of DISTANCE TYPE NAME."""
    fields = "%(objecttype) %(refname:strip=2) %(objectname) %(*objectname)"
    options = (f"--merged={commit}", "--sort=creatordate", f"--format={fields}")
    listing = repository.text("for-each-ref", *options, "refs/tags")
    tags = [line.rstrip(" ").split(" ") for line in listing.split("\n") if line]
    if not tags:
        return ""
    distances = _distances(repository, commit, tagged={tag[-1] for tag in tags})
    return "".join(
        f"{distances[target]} {kind} {name}\n"
        for kind, name, *_, target in tags
        if target in distances  # else it is a tag of a tag
    )


def _distances(repository: Git, commit: str, tagged: set[str]) -> dict[str, int]:
    """How far each tagged commit lies behind `commit`. The older ones only keep their order."""
    history = repository.text("rev-list", "--date-order", commit).split()
    distances: dict[str, int] = {}
    for each in filter(tagged.__contains__, history):
        if len(distances) < _EXACT:
            distances[each] = int(repository.text("rev-list", "--count", f"{each}..{commit}"))
        else:
            distances[each] = max(distances.values()) + 1
    return distances


def add_tags(checkout: Git, tags: str) -> None:
    """Gives a repository of one commit the tags that `list_tags` listed, without their messages."""
    listed = [line.split(" ") for line in tags.split("\n") if line]
    farthest = max(int(distance) for distance, _, _ in listed)
    # The commit that is there becomes the oldest. By distance, these name the commits.
    commits = {farthest: checkout.text("rev-parse", "HEAD")}
    script = []
    for distance in reversed(range(farthest)):
        commits[distance] = f":{distance + 1}"
        script.append(
            f"commit refs/heads/main\nmark {commits[distance]}\n"
            f"committer {_SOMEBODY} {_YEAR_2000 + farthest - distance} +0000\n"
            f"data 5\nBase\nfrom {commits[distance + 1]}\n"
        )
    for age, (steps, kind, name) in enumerate(listed):
        start = f"from {commits[int(steps)]}\n"
        if kind == "tag":  # of two on one commit, `git describe` takes the later
            tagger = f"tagger {_SOMEBODY} {_YEAR_2000 + age} +0000\n"
            script.append(f"tag {name}\n{start}{tagger}data 0\n")
        else:
            script.append(f"reset refs/tags/{name}\n{start}")
    checkout.run("fast-import", "--quiet", stdin=os.fsencode("\n".join(script)))
    checkout.run("pack-refs")
