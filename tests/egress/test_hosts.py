import random
import socket

import pytest

from berbench.egress.hosts import HostRule, forge_refusal

OWN_HOSTS = {"Git.Corp.Example.", "10.1.2.3", "my alias"}


@pytest.mark.parametrize(
    ("text", "spelling"),
    [
        (" API.Example.com.:443 ", "api.example.com"),
        ("example.com:08443", "example.com:8443"),
        ("*.Example.com:80", "*.example.com:80"),
        ("bücher.example", "xn--bcher-kva.example"),
        ("localhost:8000", "localhost:8000"),
        ("0x7f.1:8000", "127.0.0.1:8000"),
        ("[0:0::1]:8000", "[::1]:8000"),
        ("[::ffff:10.0.0.1]", "10.0.0.1"),
    ],
)
def test_spellings_that_enter_keys(text, spelling):
    assert str(HostRule.parse(text)) == spelling


@pytest.mark.parametrize(
    "text",
    [
        *("", "*", "*.", "*:443", "a.*.com", "*a.com", "*.*.com", "*.127.0.0.1", "*.localhost"),
        *("https://a.com", "a.com/x", "u@a.com", "a b", "a..com", ".a.com", "a.com..", "-a.com"),
        *("a.com:", "a.com:0", "a.com:65536", "a.com:x", "a.com:1:2", "::1", "[a.com]", "[::1%lo]"),
        *("1.2.3.256", "256.1", "1.2.3.4.5", "a.1", "09.1", "a" * 64 + ".com", "a\0.com", "a\nb"),
    ],
)
def test_what_is_no_host_is_refused_with_the_forms(text):
    with pytest.raises(ValueError, match=r"write \S+:PORT|write NAME"):
        HostRule.parse(text)


def test_a_url_is_not_quoted_back():
    with pytest.raises(ValueError) as raised:
        HostRule.parse("https://me:hunter2@example.com")
    assert "hunter2" not in str(raised.value)


def test_matching_goes_by_whole_labels_and_port():
    hosts = ["example.com", "A.b.Example.com.", "badexample.com", "example.com.evil.test", "a b"]
    for rule, expected in (("example.com", hosts[:1]), ("*.example.com", hosts[1:2])):
        assert [host for host in hosts if HostRule.parse(rule).matches(host, 443)] == expected
        assert not any(HostRule.parse(rule).matches(host, 80) for host in hosts)


@pytest.mark.parametrize(
    "text",
    [
        *("*.com", "*.github.com", "*.azure.com", "*.corp.example", "ci.git.corp.example:22"),
        *("*.amazonaws.com", "*.eu-west-1.amazonaws.com", "git-codecommit.eu-west-1.amazonaws.com"),
        *("140.82.112.3", "167838211", "012.1.0x203", "[::ffff:a01:203]"),
    ],
)
def test_rules_that_reach_a_forge_are_refused(text):
    assert "the fix" in forge_refusal(HostRule.parse(text), OWN_HOSTS)


@pytest.mark.parametrize(
    "text",
    [
        *("notgithub.com", "github.com.example", "llm.corp.example", "corp.example", "10.1.2.4"),
        *("*.openai.azure.com", "bedrock-runtime.eu-west-1.amazonaws.com", "127.0.0.1:80"),
    ],
)
def test_neighbours_of_forges_are_not(text):
    assert forge_refusal(HostRule.parse(text), OWN_HOSTS) is None


def respelled(name, rng):
    def letter(char):
        if char == ".":
            return rng.choice(".\u3002\uff0e\uff61")
        wide = chr(ord(char) + 0xFEE0)
        return rng.choice([char, char.upper(), wide, wide.upper(), char + "\u00ad"])

    above = rng.choice(["", "api.", "a.b.", "*."])
    return above + "".join(map(letter, name)) + rng.choice(["", "."]) + rng.choice(["", ":22"])


def test_a_forge_is_refused_in_every_spelling():
    rng = random.Random(1)
    for _ in range(500):
        name = rng.choice(["github.com", "gitlab.com", "sr.ht", "git.corp.example"])
        assert name in forge_refusal(HostRule.parse(respelled(name, rng)), OWN_HOSTS)


def test_numeric_addresses_mean_what_they_do_to_the_resolver():
    rng = random.Random(2)
    for _ in range(500):
        count = rng.randrange(4)
        parts = [*(rng.randrange(256) for _ in range(count)), rng.randrange(256 ** (4 - count))]
        text = ".".join(rng.choice(["%d", "0%o", "0x%x", "0X%X"]) % part for part in parts)
        assert HostRule.parse(text).name == socket.inet_ntoa(socket.inet_aton(text))


def test_any_text_is_refused_or_has_a_stable_spelling():
    rng, parsed = random.Random(3), 0
    pieces = [*"aZ09.-_:*[]ßé。\ud800 %", "0x", "xn--", "::", "443", "com", "*.", "\u2100"]
    for _ in range(20_000):
        try:
            rule = HostRule.parse("".join(rng.choices(pieces, k=rng.randint(1, 6))))
        except ValueError:
            continue
        parsed += 1
        assert HostRule.parse(str(rule)) == rule
        assert str(rule).isascii()
    assert parsed > 1000
