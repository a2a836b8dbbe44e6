"""Fresh workspaces for a series of runs, each opened while the one before is in use.

Starting a container can take a fifth as long as a quick run of the tests.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager

from berbench.grading.workspace import Workspace

Opener = Callable[[], AbstractContextManager[Workspace]]


@contextmanager
def opening_ahead(open_one: Opener, expected: int) -> Iterator[Opener]:
    """Gives an opener like `open_one`, for one workspace at a time.

    It may be called more or less often than `expected`.
    """
    ahead: Future[tuple[Workspace, ExitStack]] | None = None

    def enter() -> tuple[Workspace, ExitStack]:
        stack = ExitStack()
        return stack.enter_context(open_one()), stack

    @contextmanager
    def open_next() -> Iterator[Workspace]:
        nonlocal ahead, expected
        workspace, stack = ahead.result() if ahead else enter()
        ahead = None
        with stack:
            expected -= 1
            if expected > 0:
                ahead = helper.submit(enter)
            yield workspace

    with ThreadPoolExecutor(1) as helper:
        try:
            yield open_next
        finally:
            if ahead and not ahead.exception():
                _, unused = ahead.result()
                unused.close()
