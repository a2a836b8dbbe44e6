"""The manual's length, its links, and its generated parts."""

import re

import click
import pytest

from docs import generate
from tests.manual.reader import ROOT

MOST_WORDS = 12_000
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def is_reference(path):
    return path.relative_to(ROOT).as_posix().startswith(("docs/reference.md", "docs/reference/"))


def prose(path):
    return re.sub(r"(?ms)^```.*?^```", "", path.read_text())


def links(path):
    """Each link that stays in the repository, as its file and its anchor."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(path))
    return [((path.parent / name).resolve() if name else path, anchor) for name, anchor in found]


def anchors(path):
    titles = re.findall(r"(?m)^#+ (.*)", prose(path))
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_pages_apart_from_the_reference_are_short():
    words = {path.name: len(path.read_text().split()) for path in PAGES if not is_reference(path)}
    assert sum(words.values()) <= MOST_WORDS, words


def test_links_lead_somewhere():
    broken = [
        (path.name, target.name, anchor)
        for path in (*PAGES, *ROOT.glob("specs/*.md"))
        for target, anchor in links(path)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_each_page_is_in_a_table_of_contents():
    contents = (ROOT / "README.md", ROOT / "docs/reference.md")
    listed = {target for path in contents for target, _ in links(path)}
    assert [path.name for path in PAGES[1:] if path not in listed] == []


def test_each_page_that_the_source_names_exists():
    sources = [*ROOT.glob("berbench/**/*.py"), *ROOT.glob("benchmarks/*.py")]
    sources += ROOT.glob("specs/examples/ci/*")
    text = "".join(path.read_text() for path in sources)
    named = set(re.findall(r"\bdocs/[\w/-]+\.md", text))
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_each_command_that_a_page_shows_takes_its_flags():
    """This covers the reference too, and the commands inside sentences."""
    text = "".join(path.read_text() for path in PAGES)
    lines = re.findall(r"(?m)(?:^|`)berbench ((?:[^`#\n]*) --[^`#\n]*)", text)
    commands = generate.commands()
    wrong = []
    for line in lines:
        [name] = [name for name in commands if line.startswith(f"{name} ")]
        options = [each for each in commands[name].params if isinstance(each, click.Option)]
        known = {flag for each in options for flag in (*each.opts, *each.secondary_opts)}
        wrong += [(name, flag) for flag in re.findall(r" (--[\w-]+)", line) if flag not in known]
    assert lines and wrong == []


@pytest.mark.parametrize("columns", ["40", "200"])
def test_the_generated_parts_are_up_to_date(monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", columns)
    pages = generate.pages()
    assert ROOT / "docs/reference.md" in pages
    stale = [path.name for path, wanted in pages.items() if path.read_text() != wanted]
    assert stale == [], "Write them anew with: ./dev docs"
