"""Our own words, and what they mean. A view ends with those that it has used."""

import re
from collections.abc import Iterable

from berbench.report.wording import without_colour

TITLE = "Words"

# Each word, its forms in a text, and its meaning.
_WORDS = (
    (
        "challenge",
        "challenge challenges task tasks",
        "a task, which is a merged pull request for an agent to redo. Its tests, which the agent "
        "does not see, decide whether it is solved",
    ),
    ("config", "config configs", "an agent with one model, effort and set of options"),
    ("pick", "pick", "the config that this report recommends"),
    ("point", "point points", "one percentage point of pass rate"),
    ("script", "script", "run by a command of your own, and not by a built-in agent"),
    ("workflow", "workflow workflows", "several agents in turn, on one challenge"),
    (
        "control",
        "control controls",
        "a check with no agent: gold is the real fix, and noop no change",
    ),
    ("reference", "reference references", "the real fix, as it was merged"),
    ("race", "race racing", "a run that stops weak configs early, to save money"),
    ("cell", "cell cells", "one attempt of one config at one challenge"),
    ("matrix", "matrix", "every config on every challenge"),
    ("take", "unfinished-take unfinished-takes", "one execution of an agent"),
    ("thin", "thin", "said of a prompt that tells too little of what is wanted"),
    ("generation", "generation generations", "one fresh measurement of the same attempts"),
    ("superseded", "superseded", "replaced by a fresh measurement"),
    ("gateway", "gateway", "the proxy through which an agent reaches its model"),
    ("isolated", "isolated", "run in a sandbox that hides the real fix"),
)


def words_in(texts: Iterable[str]) -> list[tuple[str, str]]:
    """Lists each of our words that the texts use, with its meaning."""
    text = without_colour(" ".join(texts)).lower()
    # The command needs no explaining, and "takes" alone is mostly the verb.
    text = text.replace("report cell", "").replace("unfinished take", "unfinished-take")
    used = set(re.findall(r"[\w/-]+", text))
    return [(word, meaning) for word, forms, meaning in _WORDS if used.intersection(forms.split())]
