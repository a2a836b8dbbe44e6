import os
import random

import pytest
import yaml
from pathspec import GitIgnoreSpec

from berbench.challenges.create import to_yaml
from berbench.config.challenge import load_challenges
from berbench.config.project import Project
from tests.harvest.shop import Shop, change
from tests.sandbox.test_source import stored

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


def rebuilt(shop, id):
    """The tree of base + reference + tests, by plain git."""
    index = {"GIT_INDEX_FILE": str(shop.path / ".git" / "check-index")}
    shop.git("read-tree", shop.span(id)[0], env=index)
    for name in ("gold.patch", "tests.patch"):
        shop.git("apply", "--cached", "--whitespace=nowarn", shop.file(id, name), env=index)
    return shop.git("write-tree", env=index)


def test_the_base_is_the_target_just_before_the_merge(shop):
    noise = {"CHANGES.md": "- cart\n", "docs/cart.md": "Carts\n", ".github/ci.yml": ""}
    tip = shop.branch(
        ("Add a cart\n\nFixes #6\n\nSigned-off-by: A <a@b.test>", change("cart") | noise),
        ("Round it, closing #5\n\nIt was off by a cent.", {"shop/round.py": ""}),
    )
    base = shop.commit("Unrelated", {"shop/other.py": ""})
    fix = shop.merge("Merge pull request #7 from a/cart\n\nAdd a cart", tip)
    result = shop.create("#7")
    assert "weaker" in result.err and "Next: berbench challenge lint 7" in result.err
    assert shop.span(7) == (base, fix)
    assert shop.patched(7, "gold.patch") == {"shop/cart.py", "shop/round.py"}
    assert shop.patched(7, "tests.patch") == {"tests/test_cart.py"}
    assert shop.prompt(7) == "Add a cart\n\nRound it\n\nIt was off by a cent.\n"
    file = shop.challenge(7)
    assert file["source"]["pull_request"] == "https://github.com/example/shop/pull/7"
    assert file["verify"]["guard"] == {"protect": ["/tests/"], "apply_patch": "tests.patch"}
    assert "validated" not in file


def test_every_spelling_of_a_number_is_one_challenge_and_none_is_replaced(shop):
    shop.commit("Fix (#7)", change("cart"))
    for url in ("https://github.com/other/shop/pull/7", "https://gitlab.com/example/shop/pull/7"):
        assert "another repository" in shop.create(url, code=2).err
    assert "--commit" in shop.create("../7", code=2).err
    assert not shop.bench.exists()
    names = ["7", "#7", "!7", "https://github.com/Example/Shop/pull/7/files#diff"]
    shop.create(*names)
    shop.file(7, "issue.md").write_text("Mine\n")
    for name in names:
        assert "already exists" in shop.create(name, code=2).err
    assert shop.prompt(7) == "Mine\n"
    assert os.listdir(shop.bench / "challenges") == ["7"]


def test_one_refusal_stops_no_other_and_leaves_no_folder(shop):
    shop.commit("Fix (#1)", {"shop/a.py": ""})
    shop.commit("Test (#2)", {"tests/test_a.py": ""})
    shop.commit("Fix (#3)", change("cart"))
    result = shop.create(1, 2, 4, 3, code=1)
    assert all(
        said in result.err for said in ("no test file", "only tests", "names pull request 4")
    )
    assert os.listdir(shop.bench / "challenges") == ["3"]


def test_a_commit_or_a_range(shop):
    start, first = shop.head, shop.commit("One", change("one"))
    second = shop.commit("Two", change("two"))
    shop.create("--commit", "HEAD")
    assert shop.span(second[:12]) == (first, second)
    shop.create("--commit", f"{start}..main", "--id", "both")
    assert (shop.span("both"), shop.prompt("both")) == ((start, second), "One\n\nTwo\n")
    assert "cannot name" in shop.create("--commit", "HEAD", "--id", "../x", code=2).err
    assert "not an ancestor" in shop.create("--commit", f"main..{start}", code=2).err
    assert "not a commit" in shop.create("--commit=--all", code=2).err


def test_the_second_spelling_is_kept(shop):
    shop.configure(apiVersion="bench.ber.run/v1alpha1", kind="Project")
    fix = shop.commit("Fix (#7)", change("cart"))
    shop.create(7)
    [challenge] = load_challenges(Project.load(shop.path))
    folder = shop.bench / "tasks" / "7"
    assert set(os.listdir(folder)) == {"task.yaml", "prompt.md", "reference.patch", "tests.patch"}
    file = yaml.safe_load((folder / "task.yaml").read_text())
    assert (file["kind"], file["source"]["fix_commit"]) == ("Task", fix)
    assert challenge.file.verify.commands == ("python -m pytest -q tests/test_cart.py",)
    assert b"shop/cart.py" in challenge.reference_patch and challenge.prompt == "Fix\n"


@pytest.mark.parametrize("id", ["1" * 40, "0" + "9" * 39, "1234e" + "5" * 35, "0b" + "1" * 38])
def test_a_commit_id_that_looks_like_a_number_is_quoted(id):
    assert to_yaml({"base_commit": id}) == f"base_commit: '{id}'\n"


def test_odd_files_split_by_whole_paths_whatever_the_users_settings(shop):
    shop.commit(
        "More", {"tests/h.py": "a = 1\n" * 9, "crlf.txt": b"a\r\nb\r\n", "run": "", "x": ""}
    )
    for setting in ("diff.noprefix=true", "color.ui=always", "diff.context=0", "diff.renames=true"):
        shop.git("config", *setting.split("="))
    (shop.path / "run").chmod(0o755)
    (shop.path / "link").symlink_to("run")
    shop.write({"x": None, ".ber/bench/challenges/1/tests/test_a.py": "", ".ber/a.py": ""})
    shop.git("add", "-f", ".ber")
    reference = {"src/h.py": "a = 1\n" * 9, "é t.py": "1", "latest.py": "1", "contest_a.py": "1"}
    reference |= {"crlf.txt": b"a\r\nc \r\n", "logo.bin": bytes(range(256)), "x/__init__.py": ""}
    reference |= {".gitattributes": "tests export-ignore\n*.py -diff\n", 'a"\nb.py': b"\xff\n"}
    tests = {"tests/h.py": None, "tests/test_[a].py": "1", "tests/README.md": "input"}
    shop.harvest(reference | tests)
    assert shop.patched(7, "gold.patch") == {*reference, "run", "link", "x"}
    assert shop.patched(7, "tests.patch") == set(tests)
    missing = shop.git("diff-tree", "-r", "--name-only", rebuilt(shop, 7), "HEAD").split()
    assert len(missing) == 2 and all(path.startswith(".ber/") for path in missing)


def test_random_changes_add_up_and_the_reference_is_never_protected(shop):
    chance = random.Random(4)
    folders = ["", "tests/", "tests/sub/", "pkg/", "pkg/tests/", "a b/", "[x]/", "!x/"]
    names = ["test_*.py", "test_a.py", "test_?.py", "a.py", "#b_test.py", "conftest.py", "é "]
    patterns = ["test_a.py", "test_[*].py", "*_test.py", "/tests/", "!/tests/sub/", "!a.py"]
    shop.configure(harvest={"test_patterns": patterns, "noise_patterns": []})
    for number in range(1, 9):
        paths = sorted({chance.choice(folders) + chance.choice(names) for _ in range(9)})
        files = {path: chance.randbytes(chance.randrange(40)) for path in paths}
        files |= {path: None for path in paths[::2] if (shop.path / path).exists()}
        shop.commit(f"Fix (#{number})", files | change(f"n{number}"))
        shop.create(number)
        assert rebuilt(shop, number) == shop.git("rev-parse", "HEAD^{tree}")
        guard = GitIgnoreSpec.from_lines(shop.challenge(number)["verify"]["guard"]["protect"])
        assert not any(map(guard.match_file, shop.patched(number, "gold.patch")))
        assert all(map(guard.match_file, shop.patched(number, "tests.patch")))


def test_a_split_that_does_not_add_up_is_refused(shop):
    shop.commit("A test", {"shop/test_a.py": "1"})
    shop.write({"shop/test_a.py": None})
    shop.commit("Fix (#7)", {"shop/test_a.py/code.py": "2", "tests/test_b.py": ""})
    assert "cannot be split by path" in shop.create(7, code=2).err


def test_own_patterns_and_command(shop):
    harvest = {"test_patterns": "checks/**", "noise_patterns": "*.gen"}
    shop.configure(harvest=harvest | {"test_command": "sh {tests} ${X}"})
    files = {"checks/it's.sh": "", "checks/in.txt": "", "tests/test_a.py": "", "a.gen": ""}
    assert shop.harvest(files)["verify"]["script"] == ["""sh 'checks/it'"'"'s.sh' ${X}"""]
    assert shop.patched(7, "gold.patch") == {"tests/test_a.py"}


def test_an_unknown_runner_asks_for_the_command(tmp_path):
    repo = Shop(tmp_path)
    repo.commit("Start")
    repo.commit("Fix (#7)", {"a.c": "", "tests/a.c": ""})
    assert "harvest.test_command" in repo.create(7, code=2).err


def test_a_patch_holds_the_content_of_a_file_in_lfs(shop):
    files = {".gitattributes": "*.bin filter=lfs", "a.bin": stored(shop, b"the content\n")}
    shop.commit("Fix (#1)", change("one") | files)
    shop.create(1)
    assert "+the content" in (shop.bench / "challenges/1/gold.patch").read_text()


def test_lfs_content_that_cannot_be_had_is_refused_by_name(shop):
    shop.git("config", "lfs.url", shop.path.as_uri())
    shop.commit(
        "Fix (#1)", change("one") | {".gitattributes": "*.bin filter=lfs", "a.bin": POINTER}
    )
    shop.commit("Fix (#2)", change("two"))
    assert "a.bin in Git LFS" in shop.create(1, code=2).err
    assert shop.scan("--no-api")[1] == {"1": "changes a file in Git LFS that cannot be had"}
    shop.create(2)


def test_a_submodule_must_stay_where_it_is(shop, tmp_path):
    library = Shop(shop.path / "library")
    library.commit("Start", {"a.py": ""})
    shop.commit("Add the library (#1)", change("one"))
    shop.commit("Fix (#2)", change("two"))
    assert "moves the submodule library" in shop.create(1, code=2).err
    assert shop.scan("--no-api")[1] == {"1": "moves a submodule"}
    library.path.rename(tmp_path / "away")
    shop.create(2)  # whether the tests need it is for validation to find out


def test_list_and_edit(shop):
    assert shop.ber("task", "list", "--json").json == {"challenges": []}
    shop.harvest(change("cart"))
    (listed,) = shop.ber("challenge", "list", "--json").json["challenges"]
    assert (listed["id"], listed["title"], listed["validated"]) == ("7", "Fix it", False)
    assert "Fix it" in shop.ber("challenge", "list").out

    assert "issue.md" in shop.ber("challenge", "edit", 7, code=2).err
    assert "exited with 1" in shop.ber("challenge", "edit", 7, env={"EDITOR": "false"}, code=2).err
    assert "no challenge '8'" in shop.ber("challenge", "edit", 8, code=2).err
    for file, name in {"prompt": "issue.md", "tests": "tests.patch", "gold": "gold.patch"}.items():
        shop.ber("challenge", "edit", "#7", "--file", file, env={"EDITOR": f"echo {file} >"})
        assert shop.file(7, name).read_text() == f"{file}\n"
    edit = ("challenge", "edit", 7, "--file", "challenge")
    assert "challenge.yaml:" in shop.ber(*edit, env={"EDITOR": "echo oops: 1 >>"}, code=2).err
    shop.ber(*edit, env={"EDITOR": "sed -i.bak /oops/d"})
