"""Trouble with a cache is named for what it is, and keeps no result from it."""

import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cache_backends import Denied, Unavailable, open_backend
from tests.support import s3 as server
from tests.support.shop import wait_for


class _Answer(BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        answers = self.server.answers
        status, code = answers.pop(0) if len(answers) > 1 else answers[0]
        body = f"<Error><Code>{code}</Code></Error>".encode() if code else b""
        self.send_response(status)
        self.send_header("content-length", str(len(body)))
        self.send_header("etag", '"1"')
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = do_POST = do_DELETE = answer

    def log_message(self, *args):
        pass


@pytest.fixture
def answers(monkeypatch):
    """What a scripted S3 on loopback answers, in order. The last one repeats."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Answer) as fake:
        fake.answers = []
        threading.Thread(target=fake.serve_forever, args=[0.02], daemon=True).start()
        for name, value in server.environment(f"http://127.0.0.1:{fake.server_port}").items():
            monkeypatch.setenv(name, value)
        yield fake.answers
        fake.shutdown()


@pytest.mark.parametrize(("then", "created"), [((200, ""), True), ((412, "Precondition"), False)])
def test_a_conflict_is_tried_again(answers, then, created):
    answers += [(409, "ConditionalRequestConflict"), then]
    assert open_backend("s3://bucket/x", 5).create("name", b"1") is created


def test_a_lasting_conflict_does_not_say_that_the_object_exists(answers):
    answers.append((409, "ConditionalRequestConflict"))
    with pytest.raises(Unavailable):
        open_backend("s3://bucket/x", 5).create("name", b"1")


@pytest.mark.parametrize("answer", [(403, "AccessDenied"), (400, "ExpiredToken")])
@pytest.mark.parametrize("call", [("list", "a"), ("read", "a", 1), ("create", "a", b"1")])
def test_bad_keys_are_denied(answers, answer, call):
    answers.append(answer)
    with pytest.raises(Denied, match=answer[1]):
        getattr(open_backend("s3://bucket/x", 5), call[0])(*call[1:])


def test_a_plan_says_that_the_token_has_expired(team, answers):
    answers.append((400, "ExpiredToken"))
    team.url = "s3://bucket/x"
    said = team.start("1").machine("m").ber("run", "e", "--dry-run").err
    assert "denied access (ExpiredToken)" in said and "unavailable" not in said


def test_a_plan_warns_of_a_cache_folder_that_is_missing_or_empty(team):
    machine = team.start("1").machine("m")
    assert f"{team.cache} does not exist" in machine.ber("run", "e", "--dry-run").err
    team.cache.mkdir()
    assert f"{team.cache} is empty" in machine.ber("run", "e").err
    assert "warning" not in team.machine("other").ber("run", "e", "--dry-run").err


def test_a_lost_claim_is_named(team):
    team.start("1")
    team.bell.held = {"1-1"}
    with team.machine("m", BERBENCH_CLAIM_LEASE="2s").started("run", "e") as run:
        wait_for(lambda: team.bell.rings)
        shutil.rmtree(team.cache / "claims", ignore_errors=True)  # as a rival that has finished
        wait_for(lambda: "was lost" in run.output(), seconds=20)
        team.bell.let_go.set()
        assert run.wait(90) == 0
    assert run.output().count("was lost") == 1


@pytest.mark.parametrize("command", [("run", "e"), ("cache", "push")])
def test_damaged_recipes_are_mended_and_their_results_uploaded(team, command):
    machine = team.start("1").machine("first")
    machine.run(env={"BERBENCH_CACHE": "off"})
    next(machine.store.glob("cells/*/cell.json")).write_text("{")
    next(machine.store.glob("validations/*/*/grader.json")).unlink()
    machine.ber(*command)
    assert "4 of 4 folders" in machine.ber("cache", "verify").out
