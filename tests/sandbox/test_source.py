import pytest

from berbench.errors import UserError
from berbench.git import Git
from berbench.sandbox.source import Source
from tests.support.repo import Repo


def checked_out(repo, commit, folder):
    folder.mkdir()
    Source.of(Git(repo.path), commit).checkout(folder)
    return folder


def test_a_submodule_becomes_plain_files_at_its_pinned_commit(repo, tmp_path):
    library = Repo(repo.path / "vendor", remote=None)
    library.commit("Pinned", {"lib.py": "pinned"})
    base = repo.commit("Base")
    library.commit("Later", {"lib.py": "later"})
    tree = checked_out(repo, base, tmp_path / "tree")
    assert {path.name: path.read_text() for path in (tree / "vendor").iterdir()} == {
        "lib.py": "pinned"
    }


def test_a_shallow_clone_fetches_the_base(tmp_path):
    origin = Repo(tmp_path / "origin", remote=None)
    base = origin.commit("Base", {"a": "base"})
    origin.commit("Later", {"a": "later"})
    origin.git("clone", "-q", "--depth=1", origin.path.as_uri(), tmp_path / "clone")
    clone = Repo(tmp_path / "clone")
    assert (checked_out(clone, base, tmp_path / "tree") / "a").read_text() == "base"
    with pytest.raises(UserError, match="--unshallow"):
        Source.of(Git(clone.path), "1" * 40)


def test_lfs_pointers_are_refused(repo):
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
    base = repo.commit("Base", {".gitattributes": "*.bin filter=lfs\n", "big.bin": pointer})
    with pytest.raises(UserError, match=r"big\.bin in Git LFS"):
        Source.of(Git(repo.path), base)
