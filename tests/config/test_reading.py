"""Files as people save them: the same meaning, or an error that names file, line and cause."""

import random

import pytest

from berbench.config.challenge import Challenge, challenge_id
from berbench.config.challenge_file import ChallengeFile
from berbench.config.experiment import ExperimentFile
from berbench.config.files import read_patch
from berbench.config.project import layered
from berbench.config.settings import Settings
from berbench.config.tool import ToolFile
from berbench.config.yaml_reader import read_yaml
from berbench.errors import UserError
from berbench.units import format_duration, parse_duration, parse_size

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25))


@pytest.fixture
def file(tmp_path):
    def write(content):
        path = tmp_path / "f.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def test_scalars_stay_as_typed(file):
    values = ["off", "on", "no", "3.10", "0123", "1e5", "2026-01-01", "none"]
    text = f"tools:\n- tool: t\n  tool_version: 3.10\n  options: {{o: [{', '.join(values)}]}}"
    (block,) = ExperimentFile.read(file(text + "\nattempts: '3'")).tools
    assert (block.tool_version, block.options) == (("3.10",), {"o": tuple(values)})


def test_anchors_and_merges(file):
    text = "tools:\n- &a {tool: t, model: &m [x, y]}\n- {<<: *a, tool: u}\n- {tool: v, model: *m}"
    blocks = ExperimentFile.read(file(text)).tools
    assert [(*block.tool, *block.model) for block in blocks] == [(t, "x", "y") for t in "tuv"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("defaults:\n  atempts: 2", "f.yaml:2: defaults: no setting called 'atempts'"),
        ("Sandbox: local", "Did you mean 'sandbox'?"),
        (
            "\nsandbox: Local",
            "f.yaml:2: sandbox: 'Local' is not allowed here.\nDid you mean 'local'",
        ),
        (
            "sandbox: local\nsandbox: docker",
            "f.yaml:2: duplicate key 'sandbox', first set on line 1",
        ),
        ("defaults:\n\tattempts: 2", "f.yaml:2: indented with a tab"),
        ("\ndockerfile: \u201cx\u201d", "f.yaml:2: \u201cx\u201d has smart quotes"),
        ("\nsandbox:\xa0local", "f.yaml:2: has a no-break space"),
        ("```yaml\nsandbox: local\n```", "f.yaml:1: is a Markdown code fence"),
        ("defaults: {cell_timeout: 20}", "'20' is not a duration; write it as 90s"),
        ("defaults:\n  attempts: 0", "f.yaml:2: defaults.attempts: must be greater"),
        ("defaults: {resources: {cpus: nan}}", "defaults.resources.cpus: must be a finite"),
        ("results: here", "'here' is a relative path"),
        ("kind: Task", "'Task' is not allowed here"),
        ("- a", "must be a mapping"),
        ("agent:\n  allow_hosts: [*.a.example]", "f.yaml:2: not valid YAML"),
        ("sandbox: local\n---\nsandbox: docker", "f.yaml:2: a second document"),
        ("a: !!python/object/apply:os.system [x]", "no setting called 'a'"),
        ("\n# caf\xe9".encode("latin-1"), "f.yaml:2: byte 0xe9 is not UTF-8"),
        ("\n\nsandbox: \x1b[0m", "f.yaml:3: holds a control character"),
        ("a: " + "[" * 40 + "]" * 40, "nested more than 32 deep"),
        ("a: " + "[" * 50_000, "f.yaml:1: "),
        ("a: &a [*a]", "refers to no earlier anchor"),
        (BOMB, "more than 100,000 values"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 200}]", "more than 100,000 values"),
        ("-" * 500_000 + "\n#\xa0", "must be a mapping"),
        ("#" * 2_000_000, "larger than the limit of 1MiB"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_bad_input(file, text, message):
    with pytest.raises(UserError) as error:
        Settings.read(file(text))
    assert message in str(error.value)


@pytest.mark.parametrize("place", ["{codex: {env: KEY}}", "{codex: KEY}", "KEY"])
def test_a_secret_pasted_in_place_of_a_name_is_not_repeated(file, place):
    with pytest.raises(UserError) as error:
        Settings.read(file("credentials: " + place.replace("KEY", "sk-made-up-key")))
    assert "sk-made-up-key" not in str(error.value)


@pytest.mark.parametrize("pattern", ["!", " ", "tests\\"])
def test_a_protected_path_must_be_a_pattern(file, pattern):
    with pytest.raises(UserError, match=r"f.yaml:3: verify.protected_paths: .* is not a pattern"):
        ChallengeFile.read(file(f"{BODY[:-2]} t,\n protected_paths: ['{pattern}']}}"))


def test_damaged_yaml_is_an_error_and_never_a_crash(file):
    rng, good = random.Random(0), "tools:\n- {tool: [a, b], options: {o: &x 1}}\n- tool: *x\n"
    refused = 0
    for _ in range(500):
        text = list(good)
        for _ in range(3):
            text[rng.randrange(len(text))] = rng.choice("\t\n\0 :-[]{}&*!|>'\"%@`?,<é~#")
        try:
            ExperimentFile.read(file("".join(text)))
        except UserError as error:
            refused += 1
            assert "f.yaml:" in error.message
    assert refused > 300


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("auth:\n  evn: A", "f.yaml:2: auth: no setting called 'evn'.\nDid you mean 'env'?"),
        ("auth:\n  env:\n  - A\n  - 1", "f.yaml:4: auth.env: must be the name of"),
        ("\nnetwork: [a.example]", "f.yaml:2: network: must be a mapping"),
    ],
)
def test_a_section_of_one_setting_is_checked_as_any_other(file, text, message):
    with pytest.raises(UserError) as error:
        ToolFile.read(file(text))
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("above", "names"), [("{}", ("A",)), ("{env: []}", ()), ("{env: B}", ("B",))]
)
def test_a_section_replaces_the_one_below_only_if_it_has_its_setting(file, above, names):
    below = ToolFile.read(file("auth: {env: A}"))
    assert layered(below, ToolFile.read(file(f"auth: {above}"))).auth == names


def test_crlf_inside_a_patch_is_content(file):
    patch = b"diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1 +1 @@\n-a\r\n+b\r\n"
    assert read_patch(file(patch)) == read_patch(file(patch.replace(b"\n", b"\r\n"))) == patch


def test_every_spelling_of_a_pull_request():
    urls = ["https://f.example/o/r/pull/123/files", "https://f.example/g/r/-/merge_requests/123"]
    assert {challenge_id(text) for text in ["123", "#123", " !123", *urls]} == {"123"}


def test_durations_and_sizes():
    rng = random.Random(0)
    for _ in range(300):
        hours, minutes, seconds = rng.randrange(99), rng.randrange(99), rng.randrange(1, 99)
        total = parse_duration(f"{hours}h{minutes}m{seconds}s")
        assert (
            total == hours * 3600 + minutes * 60 + seconds == parse_duration(format_duration(total))
        )
        power, suffix = rng.randrange(4), rng.choice(["", "b", "iB"])
        assert parse_size(f"{seconds}{'kMgT'[power]}{suffix}") == seconds * 1024 ** (power + 1)
    for text in ["", "0s", "0g", "-1m", "1d", "m", "1m1h", "4", "1,5g", "1e9s", "9" * 400 + "s"]:
        for parse in (parse_duration, parse_size):
            with pytest.raises(ValueError, match="write it as"):
                parse(text)


BODY = f"source: {{base_commit: {'a' * 40}}}  # kept\nverify: {{script: t}}"


@pytest.mark.parametrize(
    "text",
    [
        BODY,
        f"---\n{BODY}\n...\n",
        f"validated:\n  base_fail: false\n  gold_pass: false\n{BODY}\n",
        f"{BODY}\nvalidated: {{base_fail: false}}",
        f"{BODY}\nvalidated:\n",
        f"apiVersion: bench.ber.run/v1alpha1\n{BODY}\n",
        f"{BODY}\nvalidation:\n  base_failed: false\n# kept\ntimeout: 1m\n",
        f'{{"source": {{"base_commit": "{"a" * 40}"}}, "verify": {{"script": "t"}}}}',
        f"# kept: é 日本 😀\ntimeout:\t1m\t\nvalidated:\n  base_fail: false\n{BODY}\n",
    ],
    ids=range(9),
)
def test_recording_a_validation_keeps_the_rest_of_the_file(file, text):
    path = file(text)
    before = read_yaml(path)[0]
    for _ in range(2):
        Challenge("1", ChallengeFile.read(path), path.parent).record_validation(True, True, "key")
    block = "validation" if "apiVersion" in text or "validation" in text else "validated"
    assert ChallengeFile.read(path).opted_in
    assert read_yaml(path)[0] | {block: None} == before | {block: None}
    assert path.read_text().count("# kept") == text.count("# kept")
