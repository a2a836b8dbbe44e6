"""Damaged contexts, MCP settings and locks: read, or refused by name, and never a crash."""

import json
import random
from dataclasses import replace

import pytest

from berbench.agents.contexts import load_context
from berbench.agents.conventions import files_to_lay, prompt_preface
from berbench.agents.definition import shipped_lock
from berbench.agents.lock import pin_of, write_lock
from berbench.agents.packages import read_lock
from berbench.config.exclusion import Exclusion
from berbench.config.project import Project
from berbench.config.tool import Install
from berbench.errors import UserError
from tests.agents.bench import step_of
from tests.agents.damage import SCALE, damaged, mangled
from tests.contexts.files import ATLAS, add_context, servers, skill

TOML = """\
[mcp_servers.docs]
command = "python3"
args = ["docs.py", "${LEVEL:-2}", 2026-01-01]
env = {A = "b"}
env_vars = ["TOKEN"]
"""
CONTEXT = {
    "CLAUDE.md": "Café. See @docs/a.md\n",
    "docs/a.md": "Back to @../CLAUDE.md, and on to @.md\n",
    "docs/.md": "A name that is all suffix\n",
    "skills/s/SKILL.md": skill("s"),
    ".mcp.json": servers(atlas=ATLAS | {"cwd": "tools"}),
    ".codex/config.toml": TOML,
}
PYPI = Install(pypi="mini-swe-agent")
NPM_LOCK = json.dumps({"lockfileVersion": 3, "packages": {"node_modules/a": {"version": "1.0.0"}}})


def test_a_damaged_context_is_laid_or_refused(repo):
    add_context(repo, "a", CONTEXT)
    project = Project.load(repo.path)
    step = step_of(repo, "mini-swe-agent", model="sonnet-5")
    outcomes = set()
    for seed in range(100 * SCALE):
        rng = random.Random(seed)
        name = rng.choice(list(CONTEXT))
        data = mangled(CONTEXT[name].encode(), rng)
        if name.endswith(".json") and seed % 2:
            data = json.dumps(damaged(json.loads(CONTEXT[name]), rng, 0.1)).encode()
        path = repo.bench / "contexts/a" / name
        path.write_bytes(data)
        try:
            context = load_context(project, "a", "here")
        except UserError as error:
            outcomes.add("refused")
            assert name in error.message, seed
        else:
            outcomes.add("read")
            assert {file.path for file in files_to_lay(context, [step], ())} > set(CONTEXT), seed
            assert "SKILL.md" in prompt_preface(replace(step, context=context)), seed
            for server in context.servers:
                assert b"\0" not in server.launcher("/work", "/home").content, seed
        path.write_text(CONTEXT[name])
    assert outcomes == {"read", "refused"}


def test_a_skill_keeps_its_summary_if_its_lines_end_in_spaces(repo):
    add_context(repo, "a", {"skills/s/SKILL.md": skill("s").replace("\n", " \n")})
    context = load_context(Project.load(repo.path), "a", "here")
    step = replace(step_of(repo, "mini-swe-agent", model="sonnet-5"), context=context)
    assert "s-summary" in prompt_preface(step)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (servers(a={"command": "${A:-" * 150_000}), "'a' is over the limit of 32KiB"),
        (servers(**{"a.b": ATLAS, "a b": ATLAS}), "'a.b' and 'a b' would both be called a_b"),
        (servers(**{f"s{n}": ATLAS for n in range(21)}), "over the limit of 20 servers"),
    ],
    ids=["long", "namesakes", "many"],
)
def test_servers_past_a_limit_are_refused(repo, settings, message):
    add_context(repo, "a", {".mcp.json": settings})
    with pytest.raises(UserError, match=message):
        load_context(Project.load(repo.path), "a", "here")


def test_a_damaged_lock_is_read_or_refused(repo):
    project = Project.load(repo.path)
    write_lock(project)
    path = project.lock_path
    readers = [
        (path.read_bytes(), lambda: pin_of(project, "codex").version),
        (shipped_lock("mini-swe-agent-2.4.6.lock").read_bytes(), lambda: read_lock(PYPI, path)),
        (NPM_LOCK.encode(), lambda: read_lock(Install(npm="a"), path)),
    ]
    outcomes = set()
    for seed in range(150 * SCALE):
        sample, read = readers[seed % 3]
        path.write_bytes(mangled(sample, random.Random(seed)))
        try:
            assert read().encode(), seed
            outcomes.add((seed % 3, "read"))
        except UserError as error:
            assert "tools.lock" in error.message, seed
            outcomes.add((seed % 3, "refused"))
    assert len(outcomes) == 6


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_lock_reads_the_same_however_it_was_saved(tmp_path, encoding):
    path = tmp_path / "a.lock"
    path.write_bytes("a==1\r\n    # via b\r\nb==2".encode(encoding))
    assert read_lock(PYPI, path) == "a==1\n    # via b\nb==2\n"


def test_an_exclusions_reason_has_its_limit_in_a_file_too(tmp_path):
    path = tmp_path / "excluded.yaml"
    path.write_text(f"reason: {'x' * 501}")
    with pytest.raises(UserError, match=r"excluded\.yaml:1: reason: .* limit of 500"):
        Exclusion.read(path)
