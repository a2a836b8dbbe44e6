import random
import shutil

import pytest

from berbench.challenges.identifiers import Identifiers
from berbench.git import Git
from tests.harvest.shop import change

CART = """\
def total(prices):
    return sum(prices)
"""
FIXED = '''\
import shutil

def total(prices, *, rebate=0):
    """For example:

        total([1, 2], rebate=1)
    """
    scratch = shutil.which("tax")
    if rebate < 0:
        raise NegativeRebate(f"a rebate of {rebate} is below zero")
    return sum(prices) * (1 - rebate)

class NegativeRebate(Exception): ...

def _not_tested(): return "nobody reads this message"
'''
TEST = """\
import shutil
from shop.cart import NegativeRebate, total

def test_it():
    # _not_tested is left alone
    scratch = shutil.which("x")
    with pytest.raises(NegativeRebate, match=r"-1 is below " "zero"):
        total([scratch], rebate=-1)
"""
FAIR = "Give total a `rebate`. NegativeRebate says that it is below zero.\n"


@pytest.fixture
def cart(shop):
    shop.commit("Add a cart", {"shop/cart.py": CART})
    shop.harvest({"shop/cart.py": FIXED, "tests/test_cart.py": TEST})
    return shop


def lint(shop, prompt, *args, code=0):
    shop.file(7, "issue.md").write_text(prompt)
    return shop.ber("challenge", "lint", *args, code=code)


def test_identifiers_are_errors_that_fix_removes(cart):
    base, fix = cart.span(7)
    older = cart.git("rev-parse", "HEAD~2")
    cleaned = {
        "Totals are wrong (#7)": "Totals are wrong",
        "See https://github.com/example/shop/pull/7.": None,
        "It is wrong, as PR 7 says.": "It is wrong, as says.",
        "Read [the report](https://github.com/Example/shop/issues/6#top).": "Read the report.",
        "git@github.com:example/shop.git": None,
        f"At https://github.com/example/shop/blob/{base}/shop/cart.py#L2": "At shop/cart.py",
        "https://raw.githubusercontent.com/example/shop/main/a.py": None,
        f"  Broken in `{older[:9]}`.": "  Broken.",
        f"Fixed in {fix}": None,
        "Closes example/shop#6. Totals matter.": "Totals matter.",
    }
    if older[:9].isdigit():
        del cleaned[f"  Broken in `{older[:9]}`."]
    found = lint(cart, FAIR + "\n".join(cleaned), code=1)
    assert all(f"issue.md:{line + 2}: error" in found.out for line in range(len(cleaned)))
    assert "Next: berbench challenge lint 7 --fix" in found.err
    cart.ber("challenge", "lint", "#7", "--fix")
    assert cart.prompt(7) == FAIR + "".join(f"{line}\n" for line in cleaned.values() if line)
    assert "checked: ok" in cart.ber("challenge", "lint").out


def test_what_only_looks_like_an_identifier_stays(cart):
    prompt = FAIR + (
        "7 items cost 1234567, not #77, #7a7a7a or &#7;.\r\n\n\n\n"
        "The digest is da39a3ee5e6b4b0d3255bfef95601890afd80709, defaced.  \n"
        "Compare https://github.com/example/shopping and example/shop/cart.py."
    )
    assert "checked: ok" in lint(cart, prompt, "--fix").out
    assert cart.file(7, "issue.md").read_bytes() == prompt.encode()


def test_removal_ends_and_leaves_nothing_to_find(shop):
    identifiers = Identifiers(Git(shop.path), "7", ("abcdef123",), ("https://a.test/b/c/issues/6",))
    parts = ["#", "7", "#7", "#6", " ", "\n", "(", ")", "[", "]", "`", "PR ", "see ", "word", "."]
    parts += ["abcdef1", "https://a.test/b/c", "/blob/x/", "b/c", "!", ", ", "\0"]
    chance = random.Random(1)
    for _ in range(1500):
        text = "Keep this line.\n" + "".join(chance.choices(parts, k=chance.randrange(14)))
        cleaned = identifiers.remove(text)
        assert not identifiers.find(cleaned) and cleaned.startswith("Keep this line.\n")


def test_a_line_of_the_reference_is_a_leak(cart):
    result = lint(cart, FAIR + "Use `return sum(prices)*(1-rebate)`.\n", "--fix", code=1)
    assert "issue.md:2: error" in result.out and "sum(prices) * (1 - rebate)" in result.out
    assert "Next: berbench challenge edit 7" in result.err


def test_old_code_signatures_and_examples_are_no_leaks(cart):
    quoted = "return sum(prices)\ndef total(prices, *, rebate=0):\ntotal([1, 2], rebate=1)\n"
    assert "checked: ok" in lint(cart, FAIR + quoted).out
    required = 'raise NegativeRebate(f"a rebate of {rebate} is below zero")\n'
    assert "0 errors, 1 warning" in lint(cart, FAIR + required).out


def test_what_only_the_reference_knows_is_a_warning_and_fix_tells_it(cart):
    result = lint(cart, "Support reductions.\n")
    assert "has: NegativeRebate, rebate\n" in result.out and "has: 'is below zero'\n" in result.out
    cart.ber("challenge", "lint", "--fix")
    told = cart.prompt(7)
    assert told.startswith("Support reductions.\n\n## Interface\n")
    assert (
        "- `NegativeRebate`, as `class NegativeRebate(Exception)`, imported from `shop.cart`"
        in told
    )
    assert "- `rebate`, a parameter of `def total(prices, *, rebate=0)`\n" in told
    assert '- "a rebate of {rebate} is below zero"\n  - as in "-1 is below zero"\n' in told
    assert "sum(" not in told
    assert "has: " not in cart.ber("challenge", "lint", "--fix").out
    assert cart.prompt(7) == told


def test_fix_does_not_say_ok_while_the_prompt_still_says_too_little(cart):
    assert "does not say when each appears" in lint(cart, "Support cart discounts\n", "--fix").out
    assert "is too thin" in lint(cart, "Fix error message\n\ntypo\n", "--fix").out
    assert "typo" not in cart.prompt(7)
    described = "Let total take a discount, as a share, and refuse one that is less than nothing.\n"
    assert "checked: ok" in lint(cart, described, "--fix").out


def test_an_error_that_the_reference_does_not_define_is_needed_too(shop):
    test = "def test_it():\n    with pytest.raises(OverflowError): total()\n"
    shop.harvest({"shop/a.py": "def total(): raise OverflowError", "tests/test_a.py": test})
    assert "has: OverflowError, total\n" in shop.ber("challenge", "lint").out


def test_long_exact_output_is_a_warning_until_the_prompt_shows_it(shop):
    table = "".join(f"| row {number} | {'-' * 30} |\\n" for number in range(5))
    fed = table.replace("row", "input")
    files = {
        "shop/__init__.py": "x = 1",
        "tests/test_a.py": f'expected = "{table}"',
        "tests/test_fed.py": f'assert len(parse("{fed}")) == 5',
        "tests/__snapshots__/a.snap": fed.replace("\\n", "\n"),
    }
    shop.harvest(files)
    found = lint(shop, FAIR, "--fix").out
    assert "pin long exact output" in found
    assert "in tests/__snapshots__/a.snap, tests/test_a.py\n" in found
    assert "checked: ok" in lint(shop, FAIR + (table + fed).replace("\\n", "\n")).out


def test_a_subject_line_leaves_shorter_output_open_too(shop):
    test = 'assert "<bound method Cart.total of Cart(items=2)>" == str(cart.total)'
    shop.harvest({"shop/__init__.py": "x = 1", "tests/test_a.py": test})
    assert "pin long exact output" in lint(shop, "Stop sharing the total method\n").out
    assert "checked: ok" in lint(shop, FAIR).out


def test_a_needed_image_is_a_warning_that_fix_leaves(cart):
    found = lint(cart, FAIR + "\n![the cart](https://img.invalid/a.png)\n", "--fix").out
    assert "issue.md:3: warning: depends on an image" in found


@pytest.mark.parametrize(
    ("files", "names", "signature"),
    [
        (
            {
                "a.go": "func (c *Cart) Refund() {}\ntype Options struct {\n\tStrict bool\n}\n",
                "a_test.go": "func TestIt() { c.Refund(Options{Strict: true}) }",
            },
            "Options, Refund, Strict",
            "`func (c *Cart) Refund()`",
        ),
        (
            {
                "a.ts": "export const refund = () => { const local = 1 }",
                "a.test.ts": "import { refund } from './a'\nconst local = refund()",
            },
            "refund",
            "`export const refund = ()`, imported from `./a`",
        ),
        (
            {
                "src/lib.rs": "fn f<'a>() {}\npub fn refund(\n  x: &'a str,\n) -> u8 {}",
                "tests/it.rs": "fn it() { shop::refund() }",
            },
            "refund",
            "`pub fn refund(x: &'a str) -> u8`",
        ),
        (
            {
                "src/main/A.java": "class A {\n  public int refund(int x) {}\n}",
                "src/test/ATest.java": "class ATest { void it() { a.refund(1); } }",
            },
            "refund",
            "`public int refund(int x)` in `A`",
        ),
        (
            {"shop/refunds.py": "pass", "tests/test_a.py": "import shop.refunds"},
            "refunds",
            "`refunds`",
        ),
        (
            {
                "shop/a.py": "class Cart:\n    def refund(self, n: int) -> str:\n        pass",
                "tests/test_a.py": "cart.refund(1)",
            },
            "refund",
            "`def refund(self, n: int) -> str` in `Cart`",
        ),
    ],
)
def test_needed_names_in_each_language(shop, files, names, signature):
    shop.harvest(files)
    assert f"has: {names}\n" in shop.ber("challenge", "lint").out
    assert "has: " not in shop.ber("challenge", "lint", "--fix").out
    assert f"{signature}\n" in shop.prompt(7)


def test_a_name_that_the_base_has_anywhere_is_fair(shop):
    shop.commit("Plan", {"docs/plan.md": "VALUE will live in the module cart."})
    shop.harvest(change("cart"), "Add a price to the cart (#7)")
    assert "checked: ok" in shop.ber("challenge", "lint").out


def test_broken_files_are_errors(cart):
    assert "the prompt is empty" in lint(cart, "#7\n", "--fix", code=1).out
    file = cart.file(7, "challenge.yaml")
    file.write_text(file.read_text().replace("/tests/", "shop/"))
    assert "shop/cart.py, but an agent may not" in lint(cart, FAIR, code=1).out
    gold = cart.file(7, "gold.patch")
    gold.write_text(gold.read_text().replace("-def total", "-def other"))
    assert "gold.patch: error: does not apply" in lint(cart, FAIR, code=1).out
    cart.file(7, "tests.patch").unlink()
    assert "tests.patch: no such file" in lint(cart, FAIR, code=2).err


def test_without_history_it_checks_what_it_can(cart):
    fix = cart.span(7)[1]
    shutil.rmtree(cart.path / ".git")
    result = lint(cart, f"{fix[:8]}\nreturn sum(prices) * (1 - rebate)\n", code=1)
    assert "2 errors" in result.out and "fairness was not checked" in result.out
