"""What a prompt's own words show: that it says too little, holds noise, or leans on a link.

The rules know English, and no repository. In another language they only count words.
"""

import re
import unicodedata
from collections.abc import Iterator

NOTE_HEADING = "## Interface"

_NOTE = re.compile(rf"{NOTE_HEADING}[^\S\n]*\n[^\S\n]*\nUse these ")

_LONGEST_SUBJECT = 10  # words
_ENOUGH_WORDS = 30  # of subjects that say something between them
_LONGEST_CHORE = 8
_LARGE_FIX_LINES = 60
_FEW_WORDS = 60  # beside an image

# Chinese and Japanese put no spaces between words, which have about two characters each.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]{1,2}|\w+(?:[.'\u2019/-]\w+)*")
_FENCED = re.compile(r"^ {0,3}(```|~~~).*?(?:^ {0,3}\1|\Z)", re.DOTALL | re.MULTILINE)
_LEAD = re.compile(r"(?:#+ +|[*+-] +)?(?:\w+(?:\([^()]*\))?!?: +)?")  # "# ", "* ", "fix(ui): "


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_FILLERS = _words("""a an the and or to of in on for from with by as at it its this that these some
    more also all up is are be again few one other another now""")
_VAGUE = _words("""fix fixes fixed fixing update updates updated add adds added adding improve
    improves improved change changes changed make use remove removed support handle bug bugs issue
    issues problem error errors message messages code stuff things small minor better new missing
    correct address addressed apply run bring back move rename revert adjust tweak tweaks""")
_CHORES = _words("""typo typos bump bumped spelling grammar wording whitespace lint linter
    format formatting reformat style wip cleanup clean tidy nit nits oops test tests testing cases
    case coverage changelog changes news fragment fragments entry doc docs docstring docstrings
    documentation readme comment comments review feedback suggestion suggestions ci build version
    rebase conflict conflicts refactor refactoring refinements simplify refine linting typing
    types annotations imports unused mypy pyright ruff black flake8 isort eslint prettier clippy
    rustfmt fmt gofmt pre-commit contributors authors""")
_FILE_OR_VERSION = re.compile(r"[\w./-]+\.(?:py|md|rst|txt|toml|json|ya?ml|[jt]sx?|rs|go)|v?[\d.]+")
_GENERATED = re.compile(
    r"(?:fixup|squash|amend)! |Merge (?:remote-tracking )?branch |\[pre-commit\.ci\] "
    r"|for more information, see https://pre-commit\.ci"
)
_ASKS = re.compile(
    r"(?:add|allow|support|handle|implement|accept|expose|enable|introduce|deprecate|remove|drop"
    r"|rename|reject|raise|return|ignore|preserve|configure|validate"
    r"|ensure|avoid|prevent|stop|never|don't|do not)(?:s|d|ed)?\b",
    re.IGNORECASE,
)
_SAYS_WHEN = re.compile(
    r"(?<!fix)(?<!fixes) (?:when|if|unless|for|with|without|after|before|while|during|despite"
    r"|instead|should|must|on|by default)\b",
    re.IGNORECASE,
)

_URL = r"""https?://[^\s<>()\[\]"'`]+"""
# The bounds on lengths keep the time in proportion to the text, whatever it holds.
_IMAGE = re.compile(
    r"""!\[[^\]]{0,500}\]\(([^)\s]+)|<(?:img|video)\b[^>]{0,500}?src=["']?([^\s"'>]+)"""
    r"""|(https?://[^\s<>()\[\]"'`]{1,500}"""
    r"(?:\.(?:png|jpe?g|gif|webp|mp4|mov)\b|/user-attachments/assets/[\w-]+))",
    re.IGNORECASE,
)
_NO_CONTENT = re.compile(r"shields\.io|badge|//(?:localhost|127\.|[\w.]*example\.|[\w.]+\.test\b)")
_HOLDS_THE_CASE = re.compile(
    r"//(?:gist\.|pastebin\.|paste\.|play\.|replit\.|colab\.)|codesandbox|stackblitz|jsfiddle"
    r"|codepen|godbolt|playground|/files/\d+/|atlassian\.net|/browse/[A-Z]+-\d|docs\.google\."
)
_POINTS = re.compile(
    r"\b(?:repro\w*|details|described|specified|explained|shown|attached|screenshots?|recording"
    r"|spec|design|mock-?up|(?:looks?|should be) like|according to|as per)\b",
    re.IGNORECASE,
)


def as_typed(text: str) -> str:
    """Undoes what editors differ in: spaces at the ends of lines, and how accents are stored."""
    lines = unicodedata.normalize("NFC", text).split("\n")
    return "\n".join(line.rstrip() for line in lines)


def without_needs(prompt: str) -> str:
    """Gives the prompt up to the section that `lint --fix` appended."""
    return _NOTE.split(prompt, maxsplit=1)[0]


def thinness(prompt: str, reference: bytes) -> str | None:
    """Says why the prompt tells too little of what is wanted, if it does.

    A subject line is enough for a small change, if it asks for something or says when it applies.
    """
    subjects = _subjects(prompt)
    if subjects is None:
        return None
    words = {word.lower() for subject in subjects for word in _WORD.findall(subject)}
    if len(words - _FILLERS - _VAGUE) < 2:
        return "it hardly says what to change"
    if not any(_ASKS.match(subject) or _SAYS_WHEN.search(subject) for subject in subjects):
        return "it names a topic, but no symptom and no wanted behaviour"
    added = len(re.findall(rb"^\+(?!\+\+ )[^\n]*\w", reference, re.MULTILINE))
    if added > _LARGE_FIX_LINES:
        return f"it has only a subject line for a fix of {added} lines"
    return None


def is_only_subjects(prompt: str) -> bool:
    """Whether it has no sentence of description and no example, but only lines like a title."""
    return _subjects(prompt) is not None


def _subjects(prompt: str) -> list[str] | None:
    """Gives the prompt's lines that are no noise, or None if it has more than subject lines."""
    told = as_typed(without_needs(prompt))
    if _FENCED.search(told):
        return None
    subjects: dict[str, None] = {}
    count = 0
    for part in re.split(r"\n\s*\n|\n(?=[*+-] )", told):
        subject = _LEAD.sub("", re.sub(_URL, "", _IMAGE.sub("", part)).strip(), count=1)
        length = len(_WORD.findall(subject))
        if subject not in subjects and not _is_chore(subject):
            subjects[subject] = None
            count += length
            if length > _LONGEST_SUBJECT or count >= _ENOUGH_WORDS:
                return None
    return list(subjects)


def _is_chore(subject: str) -> bool:
    """Whether it is a commit's note on the work itself, such as "typo" or "Add tests"."""
    if _GENERATED.match(subject):
        return True
    words = [word.lower() for word in _WORD.findall(subject)]
    chores = {word for word in words if word in _CHORES or _FILE_OR_VERSION.fullmatch(word)}
    is_all_known = not set(words) - chores - _FILLERS - _VAGUE
    has_a_topic = any(not word[0].isdigit() for word in chores)
    return has_a_topic and is_all_known and len(words) <= _LONGEST_CHORE


def noise(prompt: str) -> list[tuple[int, str]]:
    """Lists the lines that a merge brought along, with their numbers.

    One such line in a prompt that has much else to say does no harm, and is left out.
    """
    lines = _prose(without_needs(prompt)).split("\n")
    padded = ["", *lines, ""]
    found = []
    for number, line in enumerate(lines, 1):
        stands_alone = not padded[number - 1].strip() and not padded[number + 1].strip()
        is_heading = line.startswith(("#", "**", " ", "\t", "- [")) or line.rstrip().endswith(":")
        if stands_alone and not is_heading and _is_chore(_LEAD.sub("", line, count=1)):
            found.append((number, line.strip()))
    filled = sum(bool(line.strip()) for line in lines)
    if len(found) == filled or (len(found) == 1 and filled > 4):
        return []
    return found


def without_noise(prompt: str) -> str:
    """Takes out each line of noise, with the blank line that follows it."""
    while found := noise(prompt):
        gone = {number + offset for number, _ in found for offset in (0, 1)}
        lines = (line for number, line in enumerate(prompt.split("\n"), 1) if number not in gone)
        prompt = "\n".join(lines).rstrip("\n") + "\n"
    return prompt


def needed_links(prompt: str) -> Iterator[tuple[int, str, str]]:
    """Yields the line, the kind and the address of what the prompt needs and no agent can open."""
    prose = re.sub(r"`[^`\n]*`", "", _prose(prompt))
    has_example = bool(_FENCED.search(prompt))
    words = len(_WORD.findall(re.sub(rf"<[^<>\n]*>|{_URL}", "", prose)))
    is_brief = not has_example and words < _FEW_WORDS
    says_nothing_else = is_only_subjects(prompt)
    before = ""
    for number, line in enumerate(prose.split("\n"), 1):
        is_pointed_at = bool(_POINTS.search(re.sub(_URL, "", f"{before} {line}")))
        images = ["".join(groups) for groups in _IMAGE.findall(line)]
        for address in images:
            if (is_brief or is_pointed_at) and not _NO_CONTENT.search(address):
                yield number, "an image", address
        for address in re.findall(rf"(?<![\"']){_URL}", line):
            address = address.rstrip(".,;:")
            if has_example or _NO_CONTENT.search(address) or any(address in i for i in images):
                continue
            is_needed = says_nothing_else or is_pointed_at or _HOLDS_THE_CASE.search(address)
            if is_needed and not _GENERATED.match(line):
                yield number, "a link", address
        if line.strip():
            before = line if line.rstrip().endswith(":") or line.startswith("#") else ""


def _prose(text: str) -> str:
    """Gives the text with its blocks of code blanked out, and its lines where they were."""
    return _FENCED.sub(lambda block: "\n".join(" ." for _ in block[0].split("\n")), text)
