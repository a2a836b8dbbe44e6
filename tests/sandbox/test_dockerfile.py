import random

import pytest

from berbench.config.settings import CredentialChoice
from berbench.sandbox import dockerfile
from berbench.sandbox.docker import build_secrets, steps
from tests.support.fuzz import in_linear_time, soups

MIRRORS = {name: f"m.example/{name}:{{version}}" for name in ("python", "node", "go")}
LINES = ["FROM a AS b", "FROM b", "RUN x \\", "  # note", "", "RUN <<E", "E", "COPY . .", "ENV A=1"]


@pytest.mark.parametrize(
    ("image", "wanted"),
    [
        ("python:3.12.4-slim-bookworm", "m.example/python:3.12"),
        ("docker.io/library/node:22.1", "m.example/node:22"),
        ("golang:1.22-alpine", "m.example/go:1.22-alpine"),
        ("rust:1", "rust:1"),
        ("acme/python:3.12", "acme/python:3.12"),
        ("python:3.12@sha256:ab", "python:3.12@sha256:ab"),
    ],
)
def test_only_official_images_go_to_their_mirror(image, wanted):
    text = dockerfile.with_mirrors(f"from --platform=x {image} AS one\nRUN echo {image}\n", MIRRORS)
    assert text.lower() == f"from --platform=x {wanted} as one\nrun echo {image}\n"


def test_parsing_and_splitting_lose_no_line():
    chance = random.Random(13)
    for _ in range(500):
        text = "\n".join([*chance.choices(LINES, k=8), "CMD x\n"])
        head, last = steps.split(text)
        assert head + dockerfile.text_of(last) == text == dockerfile.text_of(dockerfile.parse(text))
        assert len(dockerfile.parse(dockerfile.with_hand_over(text))) >= len(dockerfile.parse(text))


@pytest.mark.parametrize(
    "line",
    ["USER app", "ARG A", "RUN --mount=type=cache,target=/c x", "COPY a b", "ENV A=${B:-c}", "RNU"],
)
def test_the_builder_keeps_the_steps_that_only_it_understands(line):
    assert steps.split("FROM a\nCOPY . .\nRUN x\n")[1]
    assert not steps.split(f"FROM a\nCOPY . .\n{line}\nRUN x\n")[1]


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("COPY *.txt absen[t] ./", ["a.txt"]),
        ('COPY ["sub/b.txt", "/x"]', ["sub/b.txt"]),
        ("COPY --from=other . .", []),
        ("COPY sub /x", None),
        ("COPY link /x", None),
        ("COPY $FILE /x", None),
        ("RUN --mount=target=/x true", None),
    ],
)
def test_a_build_gets_only_the_files_that_it_is_known_to_read(repo, line, wanted):
    repo.write({"a.txt": "a", "sub/b.txt": "b"})
    (repo.path / "link").symlink_to("a.txt")
    found = steps.files_read(f"FROM a\n{line}\n", repo.path)
    assert (found and [file.path for file in found]) == wanted


def test_only_the_stages_that_make_the_image_hand_their_files_over():
    text = "FROM a AS tools\nRUN one\nFROM a AS deps\nRUN two\nFROM deps\nRUN three\n"
    runs = [each.rest for each in dockerfile.parse(dockerfile.with_hand_over(text))]
    assert [run.split()[-1] for run in runs if run.startswith("trap")] == ["two", "three"]


def test_a_secret_that_the_dockerfile_mounts_reaches_no_other_step():
    text = "FROM a\nRUN --mount=type=secret,id=npm one\nRUN two\n"
    assert build_secrets.with_mounts(text, {"npm": CredentialChoice(env="TOKEN")}) == text


@pytest.mark.parametrize(
    "content",
    [
        "https://me:t0ken%2Fvalue@pypi.example/simple",
        "registry=https://npm.example\n//npm.example/:_authToken=t0ken/value\n",
        "machine pypi.example\r\n login me\r\n password t0ken/value\r\n",
        "<server>\n<password>t0ken/value</password></server>",
    ],
)
def test_the_token_inside_a_secret_is_masked_on_its_own(tmp_path, content):
    (tmp_path / "secret").write_text(content)
    words = build_secrets.sensitive_words({"a": CredentialChoice(file=str(tmp_path / "secret"))})
    assert build_secrets.masked(b"401 for t0ken/value!", words) == b"401 for [secret]!"


def test_any_text_is_parsed_without_loss():
    scraps = [
        "RUN ",
        "COPY . .\n",
        "ENV a=",
        "\\\n",
        "`\n",
        "<<E",
        "<<-",
        "E\n",
        "--a ",
        *"\n\r \"'#[$",
    ]
    for text in soups(["FROM a\n@x\n", "# escape=`\nFROM a\nRUN @x\n"], scraps, 1500):
        head, last = steps.split(text)
        assert head + dockerfile.text_of(last) == text == dockerfile.text_of(dockerfile.parse(text))


@pytest.mark.parametrize("unit", ["\n", ' \\"', "x" * 12 + "\\\n"], ids=["blank", "quote", "long"])
def test_a_repetitive_dockerfile_is_read_in_linear_time(unit):
    with in_linear_time():
        assert not dockerfile.needs_buildkit(f"FROM a\nRUN {unit * 50_000}x\n")


@pytest.mark.parametrize(
    ("text", "needs"),
    [
        ("# syntax=docker/dockerfile:1\nFROM a\n", True),
        ("FROM a\nRUN \\\n  --mount=type=cache,target=/c x\n", True),
        ("FROM a\nRUN <<E\nx\nE\n", True),
        ("FROM a\nCOPY --chown=a . .\nRUN echo '<<E' --link\n", False),
    ],
)
def test_what_only_buildkit_can_build_is_known(text, needs):
    assert dockerfile.needs_buildkit(text) == needs


def test_only_a_directive_at_the_top_changes_the_escape():
    assert dockerfile.sets_escape("# syntax=x\n# escape=`\nFROM a\n")
    assert dockerfile.parse("FROM a\n# escape=`\nRUN a \\\nb\n")[-1].rest == "a b"


def test_a_here_document_ends_at_a_line_with_a_carriage_return():
    words = [each.word for each in dockerfile.parse("RUN <<E\r\nx\r\nE\r\nUSER a\r\n")]
    assert words == ["RUN", "USER"]
