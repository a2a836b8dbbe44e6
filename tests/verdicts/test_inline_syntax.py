"""Rust files are split by their syntax, whatever their strings, comments and layout look like."""

import random

import pytest

from berbench.grading import inline, rust
from tests.support.fuzz import in_linear_time, soups

SOURCE = [
    "pub fn f{n}<'a>(x: &'a str) -> &'a str {{ x }}\n",
    'const S{n}: &str = "#[cfg(test)] mod tests {{";\n',
    'const R{n}: &str = r##"a "# }} #[test] fn no() {{"##;\n',
    'const B{n}: &[u8] = br"\\";\n',
    "const C{n}: [char; 4] = ['{{', '\\'', '\"', '\\u{{7d}}'];\n",
    "/* outer /* #[test] fn no() {{ */ }} */ struct A{n};\n",
    "// #[cfg(test)]\nstruct D{n} {{ #[cfg(test)] calls: u8 }}\n",
    "/// ```\n/// #[test] fn doc() {{}}\n/// ```\npub struct E{n}(u8);\n",
    "#[cfg(not(test))]\nfn real{n}() {{}}\n",
    '#[cfg(any(test, feature = "x"))]\nfn either{n}() {{}}\n',
    '#[cfg(feature = "test")]\nfn featured{n}() {{}}\n',
    "#[cfg_attr(test, derive(Debug))]\nenum G{n} {{ A = 1 << 2 }}\n",
    "macro_rules! m{n} {{ ($n:ident) => {{ #[test] fn $n() {{}} }}; }}\n",
    "impl<const N: usize> T{n} for H<{{ N + 1 }}, {{ 2 }}> where u8: Copy {{ fn g() {{}} }}\n",
    "static I{n}: P = P {{ x: if A {{ 1 }} else {{ 2 }} }};\n",
    "pub(crate) const unsafe extern \"C\" fn r#j{n}() {{ 'x: loop {{ break 'x }} }}\r\n",
    "use a{n}::{{b, c::{{self, d as e}}}};",
    "thread_local!(static K{n}: u8 = 1);\n",
    "cfg_if! {{ if #[cfg(unix)] {{ mod u{n}; }} else {{ mod w{n}; }} }}\n",
    "mod plain{n}; // é\n",
]
TESTS = [
    "#[cfg(test)]\nmod hidden{n} {{\n    #[test]\n    fn a() {{ assert_eq!('}}', '}}') }}\n}}\n",
    '#[cfg(all(feature = "x", test))] mod hidden{n} {{ const S: &str = "}}"; }}',
    "#[cfg(any(all(test, unix), test))]\nfn hidden{n}() {{}}\n",
    "# [ cfg ( /* c */ test, ) ]\npub(crate) mod hidden{n};\n",
    "#[cfg(test)]\nuse hidden{n}::{{a, b}};\n",
    "/// Says why.\n#[should_panic]\n#[test]\nfn hidden{n}() {{ panic!() }} // and more\n",
    '#[tokio::test(flavor = "multi_thread")]\nasync fn hidden{n}() {{}}\n',
    "#[cfg_attr(wasm, wasm_bindgen_test)]\nfn hidden{n}() {{}}\n",
    "#[rstest]\n#[case(1)]\nfn hidden{n}(#[case] n: u8) {{}}\n",
    '#[test_case(1 ; "one")]\nfn hidden{n}(n: u8) {{}}\n',
    "proptest! {{\n    #[test]\n    fn hidden{n}(n in 0..9u8) {{}}\n}}\n",
    "mod hidden{n} {{\n    #![cfg(test)]\n    fn helper() {{}}\n}}\n",
    "#[cfg(test)]\nimpl Hidden for hidden{n} {{}}\n",
]


def generated(rng, depth=0):
    """A file's pieces, each with whether it is a test."""
    pieces = []
    for _ in range(rng.randrange(8)):
        n = rng.randrange(10**9)
        if depth < 2 and rng.random() < 0.15:
            inside = generated(rng, depth + 1)
            pieces += [(f"mod inner{n} {{\n", False), *inside, ("}\n", False)]
        elif rng.random() < 0.4:
            pieces.append((rng.choice(TESTS).format(n=n), True))
        else:
            pieces.append((rng.choice(SOURCE).format(n=n), False))
    return pieces


def joined(pieces):
    return "".join(text for text, _ in pieces)


@pytest.mark.parametrize("seed", range(3))
def test_exactly_the_test_items_are_taken_out(seed):
    rng = random.Random(seed)
    for _ in range(100):
        pieces = [(rng.choice(["", "\ufeff", "#!/bin/run\n", "//! Docs\n#![no_std]\n"]), False)]
        pieces += generated(rng)
        source = "".join(text for text, is_test in pieces if not is_test)
        assert "".join(item.text for item in rust.parse(joined(pieces))) == joined(pieces)
        assert inline.without_tests(joined(pieces)) == source


@pytest.mark.parametrize("seed", range(3))
def test_the_two_halves_of_a_change_join_to_what_landed(seed):
    rng = random.Random(seed)
    for _ in range(60):
        pieces = generated(rng)
        old = joined(pieces)
        pieces = [each for each in pieces if each[0][:9] in "mod inner}\n" or rng.random() < 0.7]
        for piece in generated(rng, depth=2):
            pieces.insert(rng.randint(0, len(pieces)), piece)
        new = joined(pieces + generated(rng))

        reference = inline.with_tests_of(new, old, add_containers=False)
        tests = inline.with_tests_of(old, new)

        assert inline.with_tests_of(old, old) == old
        assert inline.without_tests(reference) == inline.without_tests(new)
        assert set(inline.words_of_tests(reference)) <= set(inline.words_of_tests(old))
        assert inline.same_items(inline.with_tests_of(reference, tests), new)


def test_a_damaged_file_is_never_trusted_and_never_a_crash():
    rng = random.Random(0)
    model = "fn f() {}\n#[test]\nfn wanted() {}\n"
    for _ in range(400):
        text = joined(generated(rng))
        for _ in range(rng.randint(1, 3)):
            at = rng.randint(0, len(text))
            scrap = rng.choice(["", "{", "}", '"', "/*", "#[", "#[]", "'", "r#", "pub", "use", ";"])
            text = text[:at] + scrap + text[at + rng.randrange(6) :]
        files = {"src/lib.rs": text}

        laid = inline.lay_tests({"src/lib.rs": model}, files, files)["src/lib.rs"]

        assert "fn wanted" in laid or laid.startswith("\ncompile_error!"), text
        inline.private_items_reached({}, files)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("fn a() {}\nfn b() {", "bracket on line 2 is not closed"),
        ("fn a() {}\n/* /* */", "comment on line 2 does not end"),
        ('const A: &str = r#"a";', "string on line 1 does not end"),
        ("fn a() {}\n#[cfg(any())]", "item on line 2 does not end"),
        ("mod a {" * 2000 + "}" * 2000, "nested too deeply"),
        ("use " + "{" * 100 + "}" * 100 + ";", "nested too deeply"),
        ("#[" + "cfg_attr(a," * 100 + ")" * 100 + "] mod a;", "nested too deeply"),
        (";" * (rust.MAX_LENGTH + 1), "over the limit of 8"),
    ],
    ids=["bracket", "comment", "string", "attribute", "depth", "use", "cfg_attr", "size"],
)
def test_what_cannot_be_parsed_is_named(text, cause):
    with pytest.raises(ValueError, match=cause):
        rust.parse(text)


def test_only_new_private_items_that_tests_use_are_unfair():
    old = "fn old() {}\npub struct Cart { pub items: u8 }\n"
    new = """
        fn old() {}
        fn fresh() {}
        fn unused() {}
        fn local() {}
        pub fn public() {}
        pub(crate) const LIMIT: u8 = 1;
        pub struct Cart { pub items: u8, pub(crate) cached: u8, pub shown: u8 }
        impl Cart { fn recount(&self) {} fn len(&self) {} }
        impl Default for Cart { fn default() -> Self { todo!() } }
        #[cfg(test)]
        mod tests {
            fn helper() {}
            #[test]
            fn it() {
                old(); fresh(); public(); helper();
                let local = Cart::default();
                let len = local.cached + local.shown + LIMIT; // unused()
                local.recount();
            }
        }
    """
    found = inline.private_items_reached({"src/lib.rs": old}, {"src/lib.rs": new})
    assert found == ["LIMIT", "cached", "fresh", "recount"]


def test_any_text_that_parses_is_kept_whole_and_can_be_graded():
    frames = ["@", "use @;", "#[@] fn a() {}", "#[test] fn a() {@}", "mod m {@}", "m! {@}"]
    scraps = ["fn a(){}", "#[test]", "#[cfg(test)]", "#![cfg(test)]", "#[path]", "cfg_attr", "a"]
    scraps += ["mod m", "use ", "pub ", "const ", "impl ", "self", "macro_rules ", "{}", "()"]
    scraps += [*"{};,:!#'\"\n", "::", "//", "r#"]
    model = {"src/lib.rs": "mod m { #[test] fn wanted() {} }\n"}
    parsed = 0
    for text in soups(frames, scraps, 1500):
        try:
            rust.parse(text)
        except ValueError:
            continue
        parsed += 1
        own = {"src/lib.rs": text}
        assert inline.with_tests_of(text, text) == text
        laid = inline.lay_tests(model, own, own)["src/lib.rs"]
        assert "fn wanted" in laid or "compile_error!" in laid, text
    assert parsed > 200


@pytest.mark.parametrize(
    "text",
    [
        "use " + "a::" * 5000 + "{" + "b," * 10_000 + "};",
        "#[test] fn a() {}" * 2000 + "mod m;" * 5000,
        "#[cfg_attr(a, cfg(b))]" * 3000 + "mod m {}",
    ],
    ids=["use", "items", "attributes"],
)
def test_a_repetitive_file_is_graded_in_linear_time(text):
    own = {"src/lib.rs": text}
    with in_linear_time():
        laid = inline.lay_tests({"src/lib.rs": "mod m { #[test] fn wanted() {} }"}, own, own)
        joined = inline.with_tests_of(inline.without_tests(text), text)
    assert "fn wanted" in laid["src/lib.rs"] or "compile_error!" in laid["src/lib.rs"]
    assert joined == text
