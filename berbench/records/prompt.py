"""What a model answered when it was asked to write a challenge's prompt."""

from datetime import datetime

from berbench.records.base import Record
from berbench.records.usage import Usage


class WrittenPrompt(Record):
    """Exactly one of `text`, `unfair` and `problem` is set."""

    id: str
    key: str
    created_at: datetime
    challenge: str
    model: str
    usage: Usage
    text: str = ""
    unfair: str = ""
    """The model's reason why no prompt could make the challenge fair."""
    problem: str = ""
    """Why the reply is of no use. Such a record only keeps the spend."""
