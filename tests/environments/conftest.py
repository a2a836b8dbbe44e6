import os
from datetime import UTC, datetime

import pytest

from berbench.challenges.environments.commit import FixCommit
from berbench.challenges.runners import is_collected, verify_commands
from berbench.challenges.tree import Tree
from berbench.git import Git


@pytest.fixture(scope="session")
def pull_request(tmp_path_factory):
    """Makes a FixCommit of a base's files and those that its pull request changes."""
    git = Git.create(tmp_path_factory.mktemp("trees"))

    def tree(files):
        stream = (
            b"commit refs/heads/t\ncommitter t <t@example.invalid> 0 +0000\ndata 0\ndeleteall\n"
        )
        for path, content in files.items():
            data = content if isinstance(content, bytes) else content.encode()
            stream += b"M 644 inline %s\ndata %d\n%s\n" % (os.fsencode(path), len(data), data)
        stream = stream.replace(b"refs/heads/t\n", b"refs/heads/t\nmark :1\n", 1) + b"get-mark :1\n"
        return Tree(git, git.text("fast-import", "--quiet", "--force", stdin=stream))

    def make(base, changes=None, day="2024-06-01", **more):
        changes = changes or {"shop/cart.py": "", "tests/test_cart.py": ""}
        fix = tree(base | changes)
        tests = tuple(filter(is_collected, (path for path in changes if "test" in path)))
        return FixCommit(
            tree(base),
            fix,
            time=datetime.fromisoformat(day).replace(tzinfo=UTC),
            tests=tests,
            sources=tuple(path for path in changes if path not in tests),
            commands="\n".join(verify_commands(fix, tests, "")),
            **more,
        )

    return make
