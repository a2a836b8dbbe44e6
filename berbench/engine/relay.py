"""What a Dask scheduler keeps for us: the news of each running cell, and what each run has spent.

A worker posts here before it goes on, and the client reads. So the ledger outlives the death of
either. All of these functions run on the scheduler's one thread.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any, Literal

State = Literal["running", "ended", "lost"]


@dataclass
class Mailbox:
    """The news that a worker has posted on one cell."""

    token: str  # of the request
    worker: str
    state: State = "running"
    messages: list[bytes] = field(default_factory=list)


_mailboxes: dict[str, Mailbox] = {}  # by the cell's key
_charged: dict[str, dict[str, float]] = defaultdict(dict)  # by run, and by token


def begin(key: str, token: str, worker: str) -> bool:
    """Opens the cell's mailbox. False if it has one, whose news no client has taken yet."""
    mailbox = _mailboxes.get(key)
    if not mailbox:
        _mailboxes[key] = Mailbox(token, worker)
        return True
    if mailbox.token == token and mailbox.state == "running":  # Dask restarts a dead worker's job
        mailbox.state = "lost"
    return False


def post(key: str, token: str, message: bytes, run: str, charged_usd: float) -> None:
    """Adds a message. `charged_usd` is what the request has cost the run's budget so far."""
    _charged[run][token] = charged_usd
    if (mailbox := _mailboxes.get(key)) and mailbox.token == token:
        mailbox.messages.append(message)


def charged_elsewhere(run: str, token: str) -> float:
    return sum(usd for other, usd in _charged[run].items() if other != token)


def end(key: str, token: str) -> None:
    if (mailbox := _mailboxes.get(key)) and mailbox.token == token:
        mailbox.state = "ended"


def read(key: str, start: int, dask_scheduler: Any) -> Mailbox | None:
    """Gives a copy of the cell's mailbox, with its messages from the `start`-th on."""
    mailbox = _mailboxes.get(key)
    if not mailbox:
        return None
    if mailbox.state == "running" and mailbox.worker not in dask_scheduler.workers:
        mailbox.state = "lost"
    return replace(mailbox, messages=mailbox.messages[start:])


def close(key: str, token: str) -> None:
    """Drops the mailbox, once a store holds all that it said."""
    if (mailbox := _mailboxes.get(key)) and mailbox.token == token:
        del _mailboxes[key]
