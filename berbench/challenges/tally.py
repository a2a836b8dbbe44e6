"""Counts prompts by who wrote them, and the thin ones, for a plan or a report."""

import json
import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

from berbench import __version__
from berbench.config.challenge import load_challenges
from berbench.config.files import write_atomically
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.loose_json import Json
from berbench.paths import cache_dir
from berbench.records.base import digest
from berbench.text import plural

_UNKNOWN = "unknown"
_WORDS = {
    "issue": "from issues",
    "pr_description": "from pull requests' descriptions",
    "written": "written by a model",
    "edited": "edited by a person",
    "commit_messages": "from raw commit messages",
    _UNKNOWN: "of unknown origin",
}


def count_prompts(project: Project, prompts: Mapping[str, str]) -> dict[str, int]:
    """Counts the texts, which are given by challenge: `total`, each origin, and `thin`.

    `unknown` are those whose challenge is gone. What it finds is remembered until a challenge's
    files change, so the usual call reads one file and runs no git.
    """
    path = cache_dir() / "prompts" / f"{digest(str(project.root))}.json"
    remembered = Json()
    with suppress(OSError):
        remembered = Json.parse(path.read_bytes())
    folders = [str(folder) for folder in project.challenge_folders]
    stamps = {id: _stamp(folders, id, text) for id, text in prompts.items()}
    known = {id: entry.value for id, entry in remembered.items() if entry["origin"].text in _WORDS}
    if changed := [id for id in prompts if known.get(id, {}).get("stamp") != stamps[id]]:
        for id, (origin, is_thin) in _judged(project, {id: prompts[id] for id in changed}).items():
            known[id] = {"stamp": stamps[id], "origin": origin, "thin": is_thin}
        with suppress(OSError):
            write_atomically(path, json.dumps(known))
    origins = Counter(known[id]["origin"] for id in prompts)
    thin = sum(bool(known[id].get("thin")) for id in prompts)
    return {"total": len(prompts), **{name: origins[name] for name in _WORDS}, "thin": thin}


def prompts_in_words(counts: Mapping[str, int]) -> str:
    """Such as "Prompts: 3 from issues, 9 from raw commit messages; 4 are thin, ..."."""
    origins = ", ".join(f"{counts[name]} {text}" for name, text in _WORDS.items() if counts[name])
    if not counts["thin"]:
        return f"Prompts: {origins or 'none'}; none is thin."
    return (
        f"Prompts: {origins}; {plural(counts['thin'], 'thin prompt')} may reward recall over "
        "skill (see `berbench challenge write`)."
    )


def _stamp(folders: list[str], id: str, text: str) -> str:
    files = []
    for folder in folders:
        with suppress(OSError), os.scandir(f"{folder}/{id}") as entries:
            files += [(each.name, each.stat().st_mtime_ns, each.stat().st_size) for each in entries]
    return digest(f"{__version__} {sorted(files)} {text.rstrip()}".encode(errors="replace"))


def _judged(project: Project, prompts: Mapping[str, str]) -> dict[str, tuple[str, bool]]:
    """Gives each text's origin, and whether it is thin."""
    from berbench.challenges.origin import notes_of
    from berbench.challenges.wording import thinness
    from berbench.config.challenge import challenge_paths

    challenges = {}
    with suppress(UserError):  # a run's report needs none of these files
        present = list(prompts.keys() & challenge_paths(project).keys())
        challenges = {each.id: each for each in load_challenges(project, present) if present}
    judged = {}
    for id, text in prompts.items():
        origin = _UNKNOWN
        reference = b""
        if challenge := challenges.get(id):
            with suppress(UserError):
                reference = challenge.reference_patch
                origin = notes_of(challenge).origin_of(text)
        judged[id] = origin, bool(thinness(text, reference))
    return judged
