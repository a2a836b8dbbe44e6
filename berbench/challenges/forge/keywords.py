"""The issues that a description says it closes."""

import re
from collections.abc import Iterable

_ISSUE = r"(?:https?://[^/\s]+/([\w./-]+?)(?:/-)?/(?:issues|work_items)/|([\w.-]+(?:/[\w.-]+)+)?#)(\d+)\b"
# Templates hold sample references in comments and code.
_NOT_PROSE = re.compile(r"<!--.*?(?:-->|\Z)|(```|~~~).*?(?:\1|\Z)|`[^`\n]*`", re.DOTALL)
GITHUB = re.compile(rf"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? +{_ISSUE}", re.IGNORECASE)
GITLAB = re.compile(
    r"\b(?:(?:clos|resolv)(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|implement(?:s|ed|ing)?):? +"
    rf"(?:issues? +)?{_ISSUE}(?:(?: *,? +and +| *, *| +)(?:issues? +)?{_ISSUE})*",
    re.IGNORECASE,
)


def closed_by(
    texts: Iterable[str], keywords: re.Pattern[str], own_path: str
) -> list[tuple[str, int]]:
    """Each issue's repository and number."""
    prose = "\n".join(_NOT_PROSE.sub(" ", text) for text in texts)
    phrases = (match[0] for match in keywords.finditer(prose))
    found = (issue for phrase in phrases for issue in re.findall(_ISSUE, phrase))
    issues = ((linked or named or own_path, int(number)) for linked, named, number in found)
    return list(dict.fromkeys(issue for issue in issues if ".." not in issue[0].split("/")))
