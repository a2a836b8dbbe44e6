"""Contexts before anything is spent: their keys, the plan's warnings, bad files, and lint."""

import codecs
import random
import subprocess

import pytest

from berbench.agents.contexts import load_context
from berbench.agents.mcp import McpServer
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.plan.arms import arm_warnings
from berbench.plan.cells import load_matrix
from tests.agents.bench import CLAUDE, CODEX
from tests.contexts.files import WITH_ATLAS, add_context, servers, skill

SAME = "would give the agent the same thing"


def matrix(bench, *blocks):
    bench.add_experiment("e", *blocks, attempts=1)
    return load_matrix(Project.load(bench.path), "e", include_unvalidated=True)


def keys(bench, *blocks):
    return {cell.config.name: cell.key for cell in matrix(bench, *blocks).cells}


def key_of(bench, context):
    [key] = keys(bench, CLAUDE | {"context": context}).values()
    return key


def warnings(bench, *blocks):
    planned = matrix(bench, *blocks)
    return " ".join([*planned.warnings, *arm_warnings(planned, planned.cells)])


def test_base_is_the_cell_without_a_context(bench):
    bench.prepare(files={"CLAUDE.md": "old\n"})
    [plain] = keys(bench, CLAUDE).values()
    arms = keys(bench, CLAUDE | {"context": ["base", "none", "current"]})
    assert arms["claude-code/sonnet-5/high+context:base"] == plain
    assert len(set(arms.values())) == 3


def test_a_key_covers_its_own_contexts_files_and_no_others(bench):
    bench.prepare().write({"CLAUDE.md": "See @docs/style.md\n", "docs/style.md": "Tabs\n"})
    add_context(bench, "a", {"AGENTS.md": "a\n"})
    block = CLAUDE | {"context": ["base", "none", "current", "a"]}
    before = keys(bench, block)

    def moved_by(files):
        bench.write(files)
        after = keys(bench, block)
        moved = [name.rpartition(":")[2] for name in before if before[name] != after[name]]
        before.update(after)
        return moved

    assert moved_by({".ber/bench/contexts/b/AGENTS.md": "b\n", "README.md": "new\n"}) == []
    assert moved_by({"CLAUDE.local.md": "mine\n", ".claude/settings.local.json": "{}"}) == []
    assert moved_by({".ber/bench/contexts/a/skills/s/SKILL.md": skill("s")}) == ["a"]
    assert moved_by({"docs/style.md": "Spaces\n"}) == ["current"]


@pytest.mark.parametrize("mark", ["utf-8-sig", "utf-16"])
def test_how_its_files_were_saved_changes_no_key(bench, mark):
    files = {"CLAUDE.md": "Café\nau lait\n", **WITH_ATLAS}
    add_context(bench.prepare(), "a", files)
    plain = key_of(bench, "a")
    for name, text in files.items():
        saved = codecs.encode(text.replace("\n", "\r\n"), mark)
        (bench.bench / "contexts/a" / name).write_bytes(saved)
    assert key_of(bench, "a") == plain


def test_a_control_has_no_context(bench):
    assert list(keys(bench.prepare(), {"tool": "gold", "context": ["none", "current"]})) == ["gold"]


DOCS = {"options": {"project_doc": ["default", "none"]}}


@pytest.mark.parametrize(
    ("at_base", "block", "is_same"),
    [
        ({}, CLAUDE | DOCS, True),
        ({"CLAUDE.md": "old\n"}, CLAUDE | DOCS, False),
        ({"CLAUDE.md": "old\n"}, CODEX | DOCS, True),
        ({}, CLAUDE | DOCS | {"pre": "echo text > CLAUDE.md"}, False),
        ({}, CLAUDE | {"context": ["base", "none"]}, True),
        ({}, CLAUDE | {"context": ["base", "current"]}, False),
        ({"AGENTS.md": "today\n"}, CODEX | {"context": ["base", "current"]}, True),
        ({}, CODEX | {"context": ["current", "renamed"]}, True),
        ({}, CODEX | {"context": ["current", "served"]}, False),
        ({}, CLAUDE | {"context": ["none", "current"], "options": {"project_doc": "none"}}, True),
    ],
)
def test_the_plan_says_when_two_arms_are_the_same(bench, at_base, block, is_same):
    bench.prepare(files=at_base).write({"CLAUDE.md": "today\n"})
    add_context(bench, "renamed", {"AGENTS.md": "today\n"})
    add_context(bench, "served", {"AGENTS.md": "today\n", ".mcp.json": WITH_ATLAS[".mcp.json"]})
    assert (SAME in warnings(bench, block)) == is_same


def test_a_dry_run_says_so(bench):
    bench.prepare().write({"CLAUDE.md": "newer than the base\n"})
    bench.add_experiment("e", CLAUDE | DOCS)
    said = bench.ber("run", "e", "--dry-run", "--include-unvalidated").text
    assert f"{SAME} on every challenge" in " ".join(said.split())


def test_contexts_with_the_same_files_are_paid_for_once(bench):
    block = CLAUDE | {"context": ["none", "current"]}
    assert len(keys(bench.prepare(), block)) == 1 and SAME in warnings(bench, block)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({".mcp.json": "{,}"}, r"\.mcp\.json: cannot be read.*line 1"),
        ({".mcp.json": '{"servers": {"a": {}}}'}, "no object 'mcpServers'"),
        ({".mcp.json": servers(a={"url": "https://mcp.example"})}, "'a' is remote"),
        ({".mcp.json": servers(a={"command": "x", "args": "y"})}, "'args' in a list"),
        ({".mcp.json": servers(**{f"s{n}": {"command": "x"} for n in range(21)})}, "limit of 20"),
        ({".codex/config.toml": "[mcp_servers.a]\nargs = []\n"}, "needs a 'command'"),
        ({"CLAUDE.md": "x" * 2**20 + "x"}, "larger than the limit"),
    ],
)
def test_a_bad_file_is_named(bench, files, words):
    add_context(bench.prepare(), "a", files)
    with pytest.raises(UserError, match=words):
        key_of(bench, "a")


def test_a_misspelt_name_is_refused_with_its_line(bench):
    with pytest.raises(UserError, match=r"(?s)e\.yaml:\d+: no context.*Did you mean 'current'"):
        key_of(bench.prepare(), "curent")


def test_links_are_followed_but_not_out_of_the_repository(bench, tmp_path):
    bench.prepare().write({"AGENTS.md": "text\n"})
    (bench.path / "CLAUDE.md").symlink_to("AGENTS.md")
    files = load_context(Project.load(bench.path), "current", "here").files
    assert [file.content for file in files] == [b"text\n"] * 2
    (tmp_path / "private").write_text("secret")
    (bench.path / "GEMINI.md").symlink_to(tmp_path / "private")
    with pytest.raises(UserError, match="outside the repository"):
        key_of(bench, "current")


def test_a_servers_arguments_reach_it_as_they_were_written(tmp_path):
    rng = random.Random(0)
    pieces = ["a", " ", "'", '"', "$HOME", "`id`", "$(id)", "\\", "\n", "*", "é", "{", ";"]
    texts = ["".join(rng.choices(pieces, k=5)) for _ in range(100)]
    args = [f"{text}${{SET}}${{UNSET:-{text}}}" for text in texts]
    launcher = McpServer("a", "printf", ("%s\\0", *args)).launcher(str(tmp_path), str(tmp_path))
    env = {"SET": "x y", "PATH": "/usr/bin:/bin"}
    done = subprocess.run(["sh", "-c", launcher.content], input=b"", capture_output=True, env=env)
    assert done.stdout.decode().split("\0")[:-1] == [f"{text}x y{text}" for text in texts]


def test_lint_finds_a_line_of_the_fix_in_a_context(bench):
    fix = "total = round(price * count, 2)"
    bench.commit("Start", {"shop.py": "total = 0\n"})
    bench.add_challenge("1", {"shop.py": f"{fix}\n"}, {"check.sh": "true\n"}, "sh check.sh")
    bench.write({"CLAUDE.md": f"Rules\n\n{fix}\n"})
    add_context(bench, "a", {"skills/s/SKILL.md": f"{fix}\n"})
    bench.add_experiment("e", CLAUDE | {"context": "current"})
    said = bench.ber("challenge", "lint", code=1)
    assert "(challenge 1)" in said.out and "out of the context" in said.text
    lines = said.out.splitlines()
    assert [line.partition(": ")[0] for line in lines if "leaks the fix" in line] == [
        ".ber/bench/contexts/a/skills/s/SKILL.md:1",
        "CLAUDE.md:3",
    ]
