"""Our own words, and what they mean. A view ends with those that it has used."""

import re
from collections.abc import Iterable

TITLE = "Words"

# Each word, how it is found in a text, and its meaning.
_WORDS = (
    (
        "challenge",
        r"challenges?|tasks?",
        "a task, which is a merged pull request for an agent to redo. Its tests, which the agent "
        "does not see, decide whether it is solved",
    ),
    ("config", r"configs?", "an agent with one model, effort and set of options"),
    ("pick", r"pick", "the config that this report recommends"),
    ("point", r"points?", "one percentage point of pass rate"),
    ("script", r"\(script", "run by a command of your own, and not by a built-in agent"),
    ("workflow", r"workflows?", "several agents in turn, on one challenge"),
    ("control", r"controls?", "a check with no agent: gold is the real fix, and noop no change"),
    ("reference", r"references?", "the real fix, as it was merged"),
    ("race", r"rac(?:e|ing)", "a run that stops weak configs early, to save money"),
    ("cell", r"(?<!report )cells?", "one attempt of one config at one challenge"),
    ("matrix", r"matrix", "every config on every challenge"),
    ("take", r"(?:\d+|unfinished) takes?", "one execution of an agent"),
    ("generation", r"generations?", "one fresh measurement of the same attempts"),
    ("superseded", r"superseded", "replaced by a fresh measurement"),
    ("gateway", r"gateway", "the proxy through which an agent reaches its model"),
    ("isolated", r"isolated", "run in a sandbox that hides the real fix"),
)


def words_in(texts: Iterable[str]) -> list[tuple[str, str]]:
    """Lists each of our words that the texts use, with its meaning."""
    text = re.sub(r"\x1b\[[\d;]*m", "", " ".join(texts)).lower()
    return [
        (word, meaning)
        for word, pattern, meaning in _WORDS
        if re.search(rf"(?<![\w/-])(?:{pattern})(?![\w/-])", text)
    ]
