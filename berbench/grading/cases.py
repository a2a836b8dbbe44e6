"""The cases of one parametrized test, whose ids may follow the source, its files or the date."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

# What a case's id shares with the other cases of its test. The first that matches counts.
_FAMILY = re.compile(
    r"""
      .*?\.[cm]?[jt]sx?::(?:.*\ >\ )?  # JavaScript's names are free text: a suite, or the file
    | [^\[]*?::(?:Test|Fuzz)\w*/       # Go's subtests
    | [^\[]*\[                         # pytest, JUnit
    | (?:.*::)?[^\d:]*(?=\d[^:]*$)     # generated names with a number: rstest, parameterized
    """,
    re.VERBOSE,
)
_NUMBER = re.compile(r"\d{1,9}")
_PLACES = (0, 1, 2, 3, -1, -2, -3)  # which of an id's numbers may be its position


def family_of(id: str) -> str | None:
    """The beginning that `id` shares with the other cases of its test. None if it is no case."""
    found = _FAMILY.match(id)
    return found[0] if found else None


def families(ids: Iterable[str]) -> dict[str, list[str]]:
    """Groups the ids that are cases, and keeps their order."""
    groups = defaultdict(list)
    for id in ids:
        if (family := family_of(id)) is not None:
            groups[family].append(id)
    return dict(groups)


def counterparts(
    wanted: Sequence[str], seen: Collection[str], replaceable: Collection[str] = ()
) -> dict[str, str]:
    """Finds the id in `seen` that each of `wanted` has there. None stands for two.

    A case may have moved to another position, and any new case of its test may stand for one that
    is `replaceable`.
    """
    found = {id: id for id in wanted if id in seen}
    if len(found) == len(wanted):
        return found
    seen_cases = families(seen)
    for family, cases in families(wanted).items():
        if all(id in found for id in cases):
            continue
        others = seen_cases.get(family, [])
        keys = _without_positions(family, cases, others)
        spare = defaultdict(list)
        for id in others:
            if id not in found:
                spare[keys[id]].append(id)
        missing = [id for id in cases if id not in found]
        for id in sorted(missing, key=replaceable.__contains__):
            if spare[keys[id]]:
                found[id] = spare[keys[id]].pop(0)
        left = (id for ids in spare.values() for id in ids)
        unmatched = [id for id in missing if id in replaceable and id not in found]
        found.update(zip(unmatched, left, strict=False))
    return found


def _without_positions(family: str, wanted: Sequence[str], seen: Sequence[str]) -> dict[str, str]:
    """Gives each id with `#` for those of its numbers that only count the cases."""
    numbers = {id: list(_NUMBER.finditer(id, len(family))) for id in (*wanted, *seen)}

    def values(ids: Sequence[str], place: int) -> Counter[int]:
        having = (numbers[id] for id in ids if -len(numbers[id]) <= place < len(numbers[id]))
        return Counter(int(found[place][0]) for found in having)

    places = []
    for place in _PLACES:
        ours = values(wanted, place)
        theirs = values(seen, place)
        # Cases that are set aside leave gaps among the wanted ones.
        fits = ours.keys() <= theirs.keys() or _counts(ours)
        if ours and _counts(theirs) and fits:
            places.append(place)

    keys = {}
    for id, found in numbers.items():
        spans = {found[place].span() for place in places if -len(found) <= place < len(found)}
        keys[id] = id
        for start, end in sorted(spans, reverse=True):
            keys[id] = f"{keys[id][:start]}#{keys[id][end:]}"
    return keys


def _counts(values: Counter[int]) -> bool:
    """Whether these are all the numbers from 0 or 1 up to some other, each as often as the rest."""
    if not values or min(values) > 1:
        return False
    return max(values) - min(values) + 1 == len(values) and len(set(values.values())) == 1


def added_by_reference(
    expected: Sequence[str], base: Mapping[str, str], new_files: Collection[str]
) -> tuple[list[str], list[str]]:
    """Finds the expected cases that exist only with the reference patch.

    Returns them all, and those of them that stand for one of its `new_files`. `base` is the
    outcomes at the base, in the order of the run.
    """
    at_base = counterparts(expected, base)
    matched = set(at_base.values())
    base_cases = families(base)
    names = {path.rpartition("/")[2] for path in new_files}
    stems = {name.partition(".")[0] for name in names}
    added = []
    for_files = []
    for family, cases in families(expected).items():
        absent = [id for id in cases if id not in at_base]
        words = {id: set(re.findall(r"\w+", id[len(family) :])) for id in absent}
        ran = base_cases.get(family)
        if not ran or (base[ran[-1]] == "failed" and not family.endswith("[")):
            # The base did not load the test, or may have died in it: only a file's name tells.
            named = [id for id in absent if any("." in n and _has(id, n) for n in names)]
            added += named
            for_files += named
            continue
        if any(id not in matched and base[id] != "skipped" for id in ran):
            continue  # a case that the reference takes away could stand in for a new one
        added += absent
        if _are_files(family, cases):
            for_files += absent[: len(new_files)]
        else:
            for_files += [id for id in absent if not stems.isdisjoint(words[id])]
    return added, for_files


def _has(id: str, name: str) -> bool:
    return re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", id) is not None


def _are_files(family: str, cases: Sequence[str]) -> bool:
    """Whether the ids are such as pytest gives to paths: the argument's name and a number."""
    word = r"\w*(?:path|file|module|source|script|example|src|py)\w*?|[fpm]"
    return all(re.fullmatch(rf"(?:{word})\d+\]", id[len(family) :]) for id in cases)
