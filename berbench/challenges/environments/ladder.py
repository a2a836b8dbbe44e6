"""What to change after an environment failed: first what its log names, then what often helps."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import timedelta

from packaging.utils import canonicalize_name

from berbench.challenges.environments import ci, languages, node, python_needs, toolchains
from berbench.challenges.environments.commit import Choices, FixCommit, Install
from berbench.challenges.environments.python_manifests import tox_variables

Rung = tuple[str, Choices]  # what it changes, in words, and the result

# No other environment would mend these.
FINAL = {
    *("missing_commit", "missing_submodule", "git_lfs", "patch_does_not_apply", "bad_settings"),
    *("sandbox_failed", "missing_tags", "no_report", "timed_out", "killed", "reference_put_back"),
    *("flaky_tests", "unstable_ids", "unfair_private_items", "service_failed"),
}
NO_UPLOAD_TIMES = re.compile(r"is missing an upload date|has no publish time")

_SHIFT = timedelta(days=90)
# What a log says when a package of Debian's is missing, and that package.
_SYSTEM = {
    r"pg_config|libpq-fe\.h|libpq library not found|libpq\.so": "libpq-dev",
    r"mysql_config|mariadb_config|mysql\.h": "default-libmysqlclient-dev",
    r"\bffi\.h": "libffi-dev",
    r"openssl/\w+\.h|Could not find directory of OpenSSL": "libssl-dev",
    r"libxml/\w+\.h|libxml2 and libxslt development": "libxslt1-dev",
    r"\bzlib\.h|required dependency.*\bzlib": "zlib1g-dev",
    r"jpeglib\.h|could not be found for jpeg": "libjpeg-dev",
    r"\bl(?:ber|dap)\.h": "libldap-dev",
    r"sasl/sasl\.h": "libsasl2-dev",
    r"krb5-config|gssapi\.h": "libkrb5-dev",
    r"graphviz/cgraph\.h": "libgraphviz-dev",
    r"curl-config": "libcurl4-openssl-dev",
    r"failed to find libmagic": "libmagic-dev",
    r"libGL\.so": "libgl1",
    r"libg(?:thread|lib)-2\.0\.so": "libglib2.0-dev",
    r"libcairo|cairo\.h": "libcairo2-dev",
    r"Unable to find libclang": "libclang-dev",
    r"Could not find `protoc`": "protobuf-compiler",
    r"ZoneInfoNotFoundError|unknown time zone": "tzdata",
    r"unsupported locale setting": "locales-all",
    r"linker `cc` not found|command '[\w/-]*(?:gcc|g\+\+|cc)' failed: No such": "build-essential",
    r"is `cmake` not installed": "cmake",
}
_PROGRAMS = {
    **{name: name for name in ("git", "make", "less", "curl", "wget", "cmake", "jq", "unzip")},
    **{name: name for name in ("zip", "zsh", "fish", "sqlite3", "ffmpeg", "pandoc", "rsync")},
    "gcc": "gcc",
    "cc": "gcc",
    "g++": "g++",
    "dot": "graphviz",
    "ps": "procps",
    "gpg": "gnupg",
    "ssh": "openssh-client",
    "hg": "mercurial",
    "svn": "subversion",
    "msgfmt": "gettext",
    "psql": "postgresql-client",
    "pkg-config": "pkg-config",
}
_MISSING_PROGRAM = re.compile(
    r"""([\w.+-]{1,50}): (?:command )?not found|No such file or directory: '([\w.+-]+)'"""
    r"""|exec: "([\w.+-]+)": executable file not found|\bspawn(?:Sync)? ([\w.+-]+) ENOENT"""
)
_MISSING_MODULE = re.compile(
    r"No module named '([\w.]+)'|could not import '([\w.]+)'|Missing required plugins: ([\w-]+)"
    r"|No package metadata was found for ([\w-]+)|[Tt]he '([\w-]+)' (?:distribution|package)"
    r"|\bpip install \W?([\w-]+)\W?(?:\s|$)"
)
# What a log says when one of pytest's plug-ins is missing.
_PLUGINS = {
    "pytest-cov": r"arguments:.* --(?:no-)?cov",
    "pytest-xdist": r"arguments:.* (?:-n|--numprocesses|--dist)",
    "pytest-timeout": r"arguments:.* --timeout|option: timeout|'timeout' not found in",
    "pytest-benchmark": r"arguments:.* --benchmark|fixture 'benchmark' not found",
    "pytest-rerunfailures": r"arguments:.* --reruns",
    "pytest-mock": r"fixture 'mocker' not found",
    "pytest-subtests": r"fixture 'subtests' not found",
    "pytest-asyncio": r"option: asyncio_|'asyncio' not found in|mark\.asyncio - is",
    "pytest-django": r"option: DJANGO_SETTINGS|fixture '(?:db|rf|settings|admin_client)' not found",
}
_DJANGO_IS_UNSET = re.compile(r"but settings are not configured|AppRegistryNotReady")
_NAME = r"`?\b([A-Za-z0-9][\w.-]{0,100})"
_NO_RELEASE = re.compile(
    rf"there (?:is no version|are no versions) of {_NAME}|\bonly {_NAME}\S* (?:is|are) available"
    rf"|only the following versions of {_NAME}|{_NAME}`? was filtered by"
)
_IN_CONFLICT = re.compile(rf"you require {_NAME}[^\s,]*[<>=~]")
_UNAVAILABLE = re.compile(rf"{_NAME} was not found in the package registry")
_DOES_NOT_BUILD = re.compile(rf"Failed to (?:download and )?(?:build|download) {_NAME}")
_NEEDS_NEWER = re.compile(
    r"does not satisfy Python ?>|SyntaxError|unsupported operand type\(s\) for \|"
    r"|'type' object is not subscriptable|requires (?:rustc|go >=|Go \d)|EBADENGINE"
    r"|invalid (?:target|source) release|release version \d+ not supported|lock file version"
)


def mend(commit: FixCommit, choices: Choices, cause: str, log: str) -> Rung | None:
    """Gives the change that the log calls for by name, if there is one that was not made yet."""
    if cause in FINAL or cause == "base_passes":
        return None
    # uv wraps its messages, and a build's log numbers the lines.
    flowing = " ".join(re.sub(r"(?m)^(?:#\d+ )?\d+\.\d+ |[│├╰─▶×]", "", log).split())
    rungs = [*_from_the_system(commit, choices, log)]
    if "python" in choices.versions and cause == "build_failed":
        rungs += _for_the_resolver(commit, choices, flowing)
    elif "python" in choices.versions:
        rungs += _for_imports(commit, choices, log)
        rungs += _for_django(commit, choices, log)
    is_unbuilt = re.search(r"(?:Cannot find|resolve).*\b(?:dist|build|lib|out|entry)\b", log)
    if "node" in choices.versions and is_unbuilt and node.build_commands(commit):
        rungs.append(("the build script first", replace(choices, build_first=True)))
    return next((rung for rung in rungs if rung[1] != choices), None)


def _names(pattern: re.Pattern[str], log: str) -> list[str]:
    return list(dict.fromkeys(match[match.lastindex or 0] for match in pattern.finditer(log)))


def _more(old: tuple[str, ...], new: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({*old, *new}))


def _from_the_system(commit: FixCommit, choices: Choices, log: str) -> Iterator[Rung]:
    programs = _names(_MISSING_PROGRAM, log)
    if re.search(r"can't find Rust compiler|Cargo, the Rust", log):
        programs.append("cargo")
    for name, pattern in languages.PROGRAMS.items():
        if name not in choices.versions and any(re.fullmatch(pattern, it) for it in programs):
            yield _with_languages(commit, choices, [name])
    packages = [name for sign, name in _SYSTEM.items() if re.search(sign, log)]
    packages += [_PROGRAMS[name] for name in programs if name in _PROGRAMS]
    yield " and ".join(packages), replace(choices, system=_more(choices.system, packages))


def _with_languages(commit: FixCommit, choices: Choices, names: Iterable[str]) -> Rung:
    versions = {name: languages.MODULES[name].versions(commit)[0] for name in sorted(names)}
    return " and ".join(versions), replace(choices, versions=versions | choices.versions)


def _for_the_resolver(commit: FixCommit, choices: Choices, log: str) -> Iterator[Rung]:
    if NO_UPLOAD_TIMES.search(log):
        yield "today's dependencies", replace(choices, date=None)
    own = python_needs.own_projects(commit.fix)
    missing = [*map(canonicalize_name, _names(_UNAVAILABLE, log))]
    too_new = [*map(canonicalize_name, _names(_NO_RELEASE, log))]
    broken = [*map(canonicalize_name, _names(_DOES_NOT_BUILD, log))]
    if re.search(r"Failed to build `\S*( @ )?file:///workspace", log) or own.keys() & broken:
        yield "today's build tools", replace(choices, install=_next_install(choices))
        return
    yield f"no {', '.join(missing)}", replace(choices, dropped=_more(choices.dropped, missing))
    if _NEEDS_NEWER.search(log):
        return  # which a newer toolchain mends
    in_conflict = [*map(canonicalize_name, _names(_IN_CONFLICT, log))]
    for names in (too_new, broken, in_conflict):
        words = f"today's {', '.join(names)}"
        yield words, replace(choices, exempt=_more(choices.exempt, names))
    yield f"no {', '.join(broken)}", replace(choices, dropped=_more(choices.dropped, broken))


def _next_install(choices: Choices) -> Install:
    return "plain" if choices.install == "usual" else "none"


def _for_imports(commit: FixCommit, choices: Choices, log: str) -> Iterator[Rung]:
    names = {python_needs.package_of(commit, module) for module in _names(_MISSING_MODULE, log)}
    names |= {name for name, sign in _PLUGINS.items() if re.search(sign, log)}
    installed = {re.split("==| @ ", pin)[0] for pin in choices.pins.get("python", ())}
    names -= {"", *installed, *choices.dropped, *python_needs.own_projects(commit.fix)}
    yield ", ".join(sorted(names)), replace(choices, added=_more(choices.added, names))


def _for_django(commit: FixCommit, choices: Choices, log: str) -> Iterator[Rung]:
    """Has pytest set Django up, as the project's own script for its tests does."""
    if _DJANGO_IS_UNSET.search(log) and (variables := python_needs.django_variables(commit)):
        added = _more(choices.added, ["pytest-django"])
        variables = choices.variables | variables
        yield "Django's settings", replace(choices, added=added, variables=variables)


def alternatives(commit: FixCommit, choices: Choices, cause: str, log: str) -> Iterator[Rung]:
    """Yields the usual changes for a cause, the likeliest first. Each starts from `choices`."""
    if cause in FINAL:
        return
    if cause in ("base_passes", "tests_skipped"):
        if cause == "tests_skipped":
            yield _with_everything(commit, choices)
        yield from _for_its_toolchain(commit, choices)
        if choices.date and re.search(r"(?i)compat|deprecat|upstream|\d\.\d", commit.title):
            yield "later dependencies", replace(choices, date=choices.date + _SHIFT, locked=False)
        return
    if _NEEDS_NEWER.search(log):
        yield from _other_toolchains(commit, choices, newer=True)
    if cause == "build_failed":
        yield "an install from the whole tree", replace(choices, install="plain")
    else:
        yield _with_everything(commit, choices)
    if cause in ("needs_network", "permission_denied", "bad_command"):
        return
    yield from _for_its_toolchain(commit, choices)
    is_dated = bool(choices.pins)
    if choices.date and is_dated and cause != "build_failed":
        # A release may have broken the tests since the pull request's own run of them.
        yield "earlier dependencies", replace(choices, date=choices.date - _SHIFT)
    yield from _other_toolchains(commit, choices, newer=False)
    yield from _other_toolchains(commit, choices, newer=True)
    if is_dated or "node" in choices.versions:
        yield "no lock", replace(choices, locked=False, install="plain")
        yield "today's dependencies", replace(choices, date=None, locked=False, install="plain")


def _with_everything(commit: FixCommit, choices: Choices) -> Rung:
    """Adds all that the tests might use: what CI sets up, extras, and the fix's languages."""
    _, choices = _with_languages(commit, choices, languages.of_files(commit, commit.sources))
    known = {}
    if "python" in choices.versions:
        known = tox_variables(commit.fix, python_needs.projects(commit)[0])
        optional = {python_needs.package_of(commit, it) for it in python_needs.imports(commit)}
        optional |= python_needs.named_by_skips(commit)
        choices = replace(choices, added=_more(choices.added, optional - {""}))
    return "all extras, and what CI sets up", replace(
        choices,
        all_extras="python" in choices.versions,
        system=_more(choices.system, ci.system_packages(commit.fix)),
        variables=ci.variables(commit.fix, known) | choices.variables,
    )


def _with_version(choices: Choices, name: str, version: str) -> Rung:
    return f"{name} {version}", replace(choices, versions=choices.versions | {name: version})


def _other_toolchains(commit: FixCommit, choices: Choices, newer: bool) -> Iterator[Rung]:
    for name, module in languages.used(choices).items():
        now = toolchains.number(choices.versions[name])
        others = [it for it in module.versions(commit) if toolchains.number(it) != now]
        others = [it for it in others if (toolchains.number(it) > now) == newer]
        if others:
            yield _with_version(choices, name, others[0])


def _for_its_toolchain(commit: FixCommit, choices: Choices) -> Iterator[Rung]:
    """Tries the Python that the pull request names, since the fault may show only there."""
    if "python" not in choices.versions:
        return
    allowed = languages.MODULES["python"].versions(commit)
    wanted = re.findall(r"\b3\.(\d\d?)\b(?!\.)", commit.title)
    wanted += re.findall(r"(?i)\bpy(?:thon)?[ _]?3[._]?(\d\d?)", commit.title + commit.mentions)
    limits = re.findall(r"version_info\S* *[<>=]+ *\(3, *(\d\d?)", commit.mentions)
    now = toolchains.number(choices.versions["python"])[1]
    # A comparison matters on the side that is not tried yet.
    minors = list(map(int, wanted))
    for limit in map(int, limits):
        minors.append(limit - 1 if now >= limit else limit)
    versions = [f"3.{minor}" for minor in dict.fromkeys(minors) if minor != now]
    for version in [each for each in versions if each in allowed][:2]:
        yield _with_version(choices, "python", version)
