"""One try of an environment: resolve its versions, write it, build it, and validate in it."""

import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from berbench.challenges.environments import dockerfile, folder, languages
from berbench.challenges.environments.commit import Choices, FixCommit
from berbench.config.challenge import Challenge
from berbench.config.project import Project
from berbench.errors import BerbenchError, InfrastructureError, Interrupted, UserError
from berbench.jobs.validate import Validation, name_cause
from berbench.plan.exam import Exam, exam_of
from berbench.records.recipe import Environment
from berbench.sandbox.protocol import Sink
from berbench.text import keep_tail, last_lines

Entry = dict[str, object]  # a challenge's `environment`

_LOG_BYTES = 512 * 1024
_MOST_MISSING = 12  # of one language's images, before its registry is taken to be out of reach
# How BuildKit and the older builder say that they cannot get an image.
_NO_METADATA = re.compile(r"(?ms)^(#\d+) \[[^\]\n]*\] load metadata for (\S+)$.*?^\1 ERROR: [^\n]*")
_NO_IMAGE = re.compile(
    r".*(?:failed to resolve source metadata|pull access denied|manifest for \S+ not found"
    r"|manifest unknown|(?:Get|Head) \\?\"https?://[^/\"]+/v2/).*"
)
# An engine's own lines. They repeat the failed step, in which any sign of a cause could be found.
_ECHO = re.compile(
    r'(?m)^(?:#\d+ \[| > \[| *\d+ \||Step \d|RUN |ERROR: `|The command |.*"/bin/sh -c).*\n?'
)
# How far a try came. Any other cause is a failure of the reference patch, which counts 2.
# Tests that reach for the network have got past whatever skipped them.
_PROGRESS = {
    "missing_image": 0,
    "build_failed": 1,
    "tests_skipped": 3,
    "needs_network": 4,
    "base_passes": 5,
}


@dataclass(frozen=True)
class Try:
    """What came of one environment for one challenge."""

    found: Validation | BerbenchError
    log: str = ""
    choices: Choices | None = None  # None for a Dockerfile that was not derived
    entry: Entry = field(default_factory=dict)

    @property
    def valid(self) -> bool:
        return isinstance(self.found, Validation) and bool(self.found.proof)

    @property
    def progress(self) -> int:
        if self.valid:
            return 6
        return _PROGRESS.get(self.found.cause, 2)


class Tries:
    """Makes tries from any thread, and remembers what was resolved and which images are missing.

    `build` raises if an image does not build. `validate` proves a challenge on its image.
    """

    def __init__(
        self,
        project: Project,
        build: Callable[[Environment, Sink], object],
        validate: Callable[[Exam], Validation | BerbenchError],
    ) -> None:
        self.project = project
        self.written: set[str] = set()  # the Dockerfiles that challenges were given
        self._settings = project.settings.environment
        self._build = build
        self._validate = validate
        self._pins: dict[str, tuple[str, ...]] = {}  # by the probe's Dockerfile
        self._missing: dict[str, Try] = {}  # by image
        self._saving = threading.Lock()

    def as_it_is(self, challenge: Challenge) -> Try:
        """Validates a challenge in the environment that it has."""
        try:
            exam = exam_of(self.project, challenge)
        except UserError as error:
            name_cause(error)
            return Try(error)
        if failed := self._failed_build(exam.environment):
            return failed
        found = self._validate(exam)
        if isinstance(found, Interrupted):
            raise found
        if isinstance(found, BerbenchError):
            name_cause(found)
            return Try(found, found.message)
        log = found.problem
        if found.log and (paths := sorted(found.log.glob("reference-*.log"))):
            log += "\n" + paths[-1].read_bytes()[-_LOG_BYTES:].decode(errors="replace")
        return Try(found, log)

    def name(self, commit: FixCommit, choices: Choices, given: Entry) -> Entry:
        """Writes the choices' Dockerfile, and gives the `environment` that names it."""
        text = dockerfile.render(commit, choices, self._settings)
        with self._saving:
            path = folder.save(self.project.root, text, choices)
        self.written.add(path)
        entry: Entry = {"dockerfile": path, **given}
        if commands := languages.setup_commands(commit, choices):
            own = given.get("setup")
            entry["setup"] = [*(own if isinstance(own, list) else []), *commands]
        return entry

    def available(self, commit: FixCommit, choices: Choices) -> Choices:
        """Swaps each toolchain whose image is missing for the next one that suits the commit."""
        versions = {}
        for name, module in languages.used(choices).items():
            wanted = [choices.versions[name], *module.versions(commit)][:_MOST_MISSING]
            images = {it: dockerfile.image_of(commit, name, it, self._settings) for it in wanted}
            version = next((it for it in images if images[it] not in self._missing), wanted[0])
            versions[name] = version
            if "{version}" not in dockerfile.image_of(commit, name, "{version}", self._settings):
                versions[name] = _version_in(images[version], like=version)
        return replace(choices, versions=versions)

    def resolved(self, challenge: Challenge, commit: FixCommit, choices: Choices) -> Choices | Try:
        """Gives the choices with their pins, or the failure to find them."""
        pins = {}
        for language in languages.used(choices):
            text = dockerfile.probe(commit, choices, self._settings, language)
            if not text:
                continue
            reads_the_tree = "\nCOPY . ." in text
            if reads_the_tree or text not in self._pins:
                environment = exam_of(self.project, challenge).environment
                changes = {"dockerfile": text}
                if reads_the_tree and commit.fix.git == commit.base.git:
                    changes["base_commit"] = commit.fix.id  # no image comes of it
                failed = self._failed_build(environment.model_copy(update=changes))
                assert failed, "a probe's last step fails"
                found = dockerfile.pins_in(commit, language, failed.log)
                if found is None:
                    return replace(failed, choices=replace(choices, pins={}))
                self._pins[text] = found
            pins[language] = self._pins[text]
        return replace(choices, pins=pins)

    def _failed_build(self, environment: Environment) -> Try | None:
        images = re.findall(r"(?im)^FROM +(?:--\S+ +)*(\S+)", environment.dockerfile)
        if known := [self._missing[image] for image in images if image in self._missing]:
            return known[0]
        output = bytearray()
        try:
            self._build(environment, lambda data: keep_tail(output, data, _LOG_BYTES))
        except Interrupted:
            raise
        except BerbenchError as error:
            name_cause(error)
            if error.cause != "build_failed":
                return Try(error)
            whole = output.decode(errors="replace")
            log = _ECHO.sub("", whole)
            if images and (refusal := _NO_METADATA.search(whole) or _NO_IMAGE.search(log)):
                name = refusal[2] if refusal.re is _NO_METADATA else ""
                return self._note_missing(images, name, refusal[0].splitlines()[-1], log=whole)
            if log.strip():
                error.message = f"The image did not build:\n{_last_words(log)}"
            return Try(error, log)
        return None

    def _note_missing(self, images: list[str], name: str, refusal: str, log: str) -> Try:
        words = f"{name} {refusal}"
        named = [image for image in images if re.search(rf"{re.escape(image)}(?![\w.-])", words)]
        # The older builder names none, and stops at the step that has it.
        started = re.findall(r"Step \S+ : FROM (\S+)", log)[-1:]
        image = [*named, *(each for each in started if each in images), *images][0]
        error = InfrastructureError(
            f"The image {image} cannot be had: {refusal.strip()[-300:]}", cause="missing_image"
        )
        name_cause(error)
        return self._missing.setdefault(image, Try(error, refusal))


def _version_in(image: str, like: str) -> str:
    """Reads the version from the name of an image that stands for all versions."""
    pattern = r"\d{1,3}\.\d{1,3}" if "." in like else r"\d{1,3}"
    found = re.search(rf":({pattern})(?![^/]*/)", image)
    return found[1] if found else like


def _last_words(log: str) -> str:
    """Gives the end of a build's log as the failed step printed it."""
    printed = re.findall(r"(?m)^#\d+ \d+\.\d+ (.*)", log)
    return last_lines("\n".join(printed or [log]).encode(errors="replace"))
