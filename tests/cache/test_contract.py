"""What every backend must do, and the folders and claims that are built on that."""

import json
import os
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from hashlib import sha256

import pytest

from cache_backends import BadUrl, Claims, Damaged, Mirror, open_backend, without_secrets
from cache_backends.memory import MemoryBackend


@pytest.fixture(params=["folder", "memory", "s3"])
def backend(request, tmp_path):
    if request.param == "memory":
        return MemoryBackend()
    url = request.getfixturevalue("s3") if request.param == "s3" else str(tmp_path / "cache")
    return open_backend(url, 60)


def names(backend, folder):
    return sorted(entry.name for entry in backend.list(folder))


def files_in(folder, contents):
    folder.mkdir()
    for number, content in enumerate(contents.values()):
        (folder / str(number)).write_bytes(content)
    return {path: folder / str(number) for number, path in enumerate(contents)}


def downloaded(mirror, name, folder):
    folder.mkdir()
    mirror.download(name, folder)
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_objects_are_created_once_listed_read_and_deleted(backend):
    assert backend.list("a") == [] and backend.read("a/b/c", 9) is None
    assert backend.create("a/b/c", b"first") and not backend.create("a/b/c", b"second")
    assert backend.create("a/empty", b"") and backend.create("ab/c", b"beside")
    assert (backend.read("a/b/c", 5), backend.read("a/empty", 0)) == (b"first", b"")
    assert {(e.name, e.size) for e in backend.list("a")} == {("a/b/c", 5), ("a/empty", 0)}
    assert abs(backend.list("a/b")[0].modified - time.time()) < 600
    with pytest.raises(Damaged):
        backend.read("a/b/c", 4)
    for _ in range(2):
        backend.delete("a/b/c")
    assert names(backend, "a") == ["a/empty"] and backend.create("a/b/c", b"again")


def test_of_rivals_exactly_one_creates(backend):
    with ThreadPoolExecutor(4) as pool:
        won = list(pool.map(lambda n: backend.create("race/it", b"%d" % n), range(4)))
    assert sum(won) == 1 and backend.read("race/it", 9) == b"%d" % won.index(True)


def test_a_folder_comes_back_whole_and_the_first_upload_stays(backend, tmp_path):
    first = {"a.json": b"{}", "empty": b"", "é d/x=1,+@%.log": os.urandom(1_500_000)}
    mirror = Mirror(backend)
    mirror.upload("k/1", files_in(tmp_path / "first", first))
    mirror.upload("k/1", files_in(tmp_path / "rival", {"a.json": b"[]", "more": b"1"}))
    assert mirror.names() == mirror.names("k") == ["k/1"] and mirror.names("k/2") == []
    assert downloaded(mirror, "k/1", tmp_path / "got") == first
    mirror.remove("k/1")
    assert backend.list("files") == backend.list("manifests") == []


def test_a_claim_excludes_others_until_it_is_released(backend):
    ours, theirs = Claims(backend, "ours", 600), Claims(backend, "theirs", 600)
    claim = ours.take("k")
    assert claim and not theirs.take("k")
    claim.release()
    theirs.take("k").release()
    assert backend.list("claims") == []


class Mortal:
    """A view of a backend that stops answering, as for a machine that has died."""

    def __init__(self, backend):
        self.backend, self.dead = backend, False

    def __getattr__(self, name):
        if self.dead:
            raise Damaged("dead")
        return getattr(self.backend, name)


def test_a_claim_expires_only_unrenewed_and_whatever_the_clocks_say(tmp_path):
    backend = open_backend(str(tmp_path), 1)
    holder = Mortal(backend)
    claim = Claims(holder, "holder", 1.5).take("k")
    rivals = [Claims(backend, str(number), 1.5) for number in range(4)]
    for _ in range(20):
        for path in (tmp_path / "claims" / "k").iterdir():
            with suppress(FileNotFoundError):
                os.utime(path, (0, 0))
        assert not any(rival.take("k") for rival in rivals)
        time.sleep(0.1)
    holder.dead = True
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda rival: rival.wait("k", threading.Event()), rivals))
        (heir,) = filter(None, pool.map(lambda rival: rival.take("k"), rivals))
    holder.dead = False
    claim.release()
    assert not Claims(backend, "late", 1.5).take("k")
    heir.release()


def test_no_two_hold_a_claim_at_once_however_requests_interleave():
    backend, holders, most = MemoryBackend(), set(), []

    class Slow:
        def __init__(self, seed):
            self.random = random.Random(seed)

        def __getattr__(self, name):
            time.sleep(self.random.random() / 2000)
            return getattr(backend, name)

    def contend(seed):
        claims = Claims(Slow(seed), str(seed), 600)
        for _ in range(150):
            if claim := claims.take("k"):
                holders.add(seed)
                time.sleep(0.001)
                most.append(len(holders))
                holders.remove(seed)
                claim.release()

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(contend, range(5)))
    assert set(most) == {1}


def test_a_dead_process_of_the_same_holder_is_not_waited_for():
    backend = MemoryBackend()
    assert Claims(backend, "same", 600).take("k") and Claims(backend, "same", 600).take("k")


def test_an_upload_that_dies_leaves_no_folder_and_can_be_repeated(tmp_path):
    class Dying(MemoryBackend):
        def create(self, name, data):
            if name.endswith("/b") and not self.list("died"):
                super().create("died/once", b"")
                super().create(name, b"half")
                raise KeyboardInterrupt
            return super().create(name, data)

    mirror, contents = Mirror(Dying()), {"a": b"1", "b": b"whole"}
    files = files_in(tmp_path / "files", contents)
    with pytest.raises(KeyboardInterrupt):
        mirror.upload("k", files)
    assert mirror.names() == [] and len(list(mirror.strays())) == 2
    mirror.upload("k", files)
    assert downloaded(mirror, "k", tmp_path / "got") == contents and not list(mirror.strays())


@pytest.mark.parametrize(
    "files",
    [
        *({path: 1} for path in ("../out", "/abs", "a/../../out", "", "a//b", "a\0", "x" * 300)),
        {"a": 1, "a/b": 1},
        {"huge": 2**40},
        {"negative": -1},
        {f"{number}": 2**27 for number in range(9)},
    ],
)
def test_a_manifest_cannot_lead_outside_the_folder_or_fill_the_disk(tmp_path, files):
    backend = MemoryBackend()
    listed = {path: {"size": n, "sha256": sha256(b"x").hexdigest()} for path, n in files.items()}
    backend.create("manifests/k.json", json.dumps({"name": "k", "files": listed}).encode())
    with pytest.raises(Damaged, match=r"not a path|is over"):
        downloaded(Mirror(backend), "k", tmp_path / "got")
    assert [path.name for path in tmp_path.rglob("*")] == ["got"]


def test_a_folder_cache_follows_no_link_and_opens_no_pipe(tmp_path):
    root, outside = tmp_path / "cache", tmp_path / "outside"
    (root / "a").mkdir(parents=True)
    outside.mkdir()
    (outside / "file").write_text("private")
    (root / "a" / "link").symlink_to(outside / "file")
    (root / "a" / "folder").symlink_to(outside)
    os.mkfifo(root / "a" / "pipe")
    backend = open_backend(f"file://{root}", 1)
    for name in ("a/link", "a/folder/file", "a/pipe"):
        with pytest.raises(Damaged):
            backend.read(name, 99)
    with pytest.raises(Damaged):
        backend.create("a/folder/new", b"")
    assert os.listdir(outside) == ["file"]


def test_another_backend_is_found_by_its_entry_point(tmp_path, monkeypatch):
    with pytest.raises(BadUrl, match="no backend"):
        open_backend("mine://place", 1)
    (tmp_path / "my_backend.py").write_text("def opened(url, seconds): return url, seconds")
    (info := tmp_path / "my_backend-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-backend\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[berbench.cache_backends]\nmine = my_backend:opened\n")
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    assert open_backend("mine://place", 1) == ("mine://place", 1)


@pytest.mark.parametrize(
    "url",
    [
        "x://user:SECRET@host/path",
        "x://user:a/b@SECRET@host/path",
        "x://user:SECRET?a@host/path",
        "x://user:SECRET?a=SECRET@host/path",
        "x://host/path?sig=SECRET&b=c",
        "x://host:1/path?who=a@b&sig=SECRET",
    ],
)
def test_no_spelling_of_a_credential_is_shown(url):
    assert "SECRET" not in without_secrets(f"could not reach {url}.", url)
