import random

import pytest

from berbench.challenges import interface, wording

SMALL_FIX = b"+++ b/a.py\n+x = 1\n"
DESCRIBED = "The total of an empty cart is None, where it should be zero like any other sum.\n"


@pytest.mark.parametrize(
    "prompt",
    [
        "Fix error message",
        "# Bug\n",
        "fix(cart): rounding\n\ntypo\n\n* Add tests\n\n* bump version to 1.2",
        "fix for the rounding of totals",
        "Cart totals\n\n## Interface\n\nUse these new names:\n\n- `a_long_list_of_names`\n",
        "# Wrong colours\n\n![shot](https://img.invalid/a-long/address/of/many/words/a.png)",
        "修复错误",
    ],
)
def test_thin(prompt):
    assert wording.thinness(prompt, SMALL_FIX)


@pytest.mark.parametrize(
    "prompt",
    [
        DESCRIBED,
        "feat: add euro prices",
        "Crash when the cart is empty",
        "Totals\n\n```\ntotal([]) == 0\n```",
        "购物车为空时总价返回了空值而不是零导致结账页面崩溃",
    ],
)
def test_not_thin(prompt):
    assert not wording.thinness(prompt, SMALL_FIX)


def test_a_subject_is_too_little_for_a_large_fix():
    assert "100 lines" in wording.thinness("Add euro prices", b"+++ b/a.py\n" + b"+x = 1\n" * 100)


def test_noise_is_what_stands_alone_and_names_only_chores():
    kept = (
        f"{DESCRIBED}\n## Tests\n\n```\n\ntypo\n\n```\n\nFix typo in the euro sign\n\n- [x] docs\n"
    )
    noisy = f"WIP\n\n{kept}\n* fix lint\n\nApply suggestions from code review\n\nfixup! Totals\n"
    assert [number for number, _ in wording.noise(noisy)] == [1, 17, 19, 21]
    assert wording.without_noise(noisy) == kept


def test_removing_noise_leaves_none_and_never_empties_a_prompt():
    parts = ["typo", "\n", "\n\n", "* ", "Add tests", "Round totals", "```", "bump", " ", "# "]
    chance = random.Random(1)
    for _ in range(1000):
        prompt = "".join(chance.choices(parts, k=chance.randrange(14)))
        cleaned = wording.without_noise(prompt)
        assert not wording.noise(cleaned) and bool(cleaned.strip()) == bool(prompt.strip())
        assert cleaned.count("Round totals") == prompt.count("Round totals")


@pytest.mark.parametrize(
    ("prompt", "kinds"),
    [
        ("Wrong totals\n\nhttps://tracker.invalid/12", ["a link"]),
        (f"{DESCRIBED}To reproduce:\n\nhttps://host.invalid/a", ["a link"]),
        (f"{DESCRIBED}https://gist.invalid/a/1", ["a link"]),
        (f'{DESCRIBED}<img width="9" src="https://host.invalid/a">', ["an image"]),
        (f"{DESCRIBED * 5}As in the screenshot: ![](shot.png)", ["an image"]),
        (f"{DESCRIBED * 5}![](logo.png)", []),
        (f"{DESCRIBED}So does https://other.invalid/shop.", []),
        (f"{DESCRIBED}Reproduce with `get('https://host.invalid')` or https://example.com/a", []),
        (f"{DESCRIBED}More details: https://host.invalid/a\n\n```\ntotal([])\n```", []),
    ],
)
def test_links_that_a_prompt_depends_on(prompt, kinds):
    assert [kind for _, kind, _ in wording.needed_links(prompt)] == kinds


def test_spaces_at_the_ends_of_lines_do_not_hide_what_lint_appended():
    prompt = 'Fix it\n\n## Interface\n\nUse these exact texts:\n\n- "total(a) is low"\n'
    prompt = prompt.replace("\n", "  \n")
    assert wording.without_needs(prompt).strip() == "Fix it"
    assert interface.stated_messages(prompt) == ["total(a) is low"]
    assert "total" not in interface.without_items(prompt)
