"""Follows a page of the manual as its reader would: saves its files, and types its commands."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]


def page(name):
    return (ROOT / name).read_text()


def blocks(text):
    """Each fenced block, as its language and its text."""
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```", text)


def follow(text, repo, env):
    """Returns each berbench command, without its comment, with its result. All must exit 0."""
    results = []
    for language, block in blocks(text):
        if language == "yaml" and (named := re.match(r"# (\.ber/\S+)\n", block)):
            _save(repo.path / named[1], block)
        if language != "sh":
            continue
        for line in block.splitlines():
            program, *args = shlex.split(line, comments=True)
            if program == "berbench":
                results.append((" ".join(args), repo.ber(*args, env=env)))
            else:
                subprocess.run(["sh", "-ec", line], cwd=repo.path, env=os.environ | env, check=True)
    return results


def _save(path, block):
    """Writes the file. Settings are added to those that it has already."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists():
        block = yaml.safe_dump(yaml.safe_load(path.read_text()) | yaml.safe_load(block))
    path.write_text(block)
