"""A commit and its choices as a Dockerfile, and the build that resolves its versions."""

import re

from berbench.challenges.environments import java, python, rust, toolchains
from berbench.challenges.environments.commit import Choices, FixCommit
from berbench.challenges.environments.languages import used
from berbench.challenges.environments.steps import env, run, wrapped
from berbench.config.settings import EnvironmentSettings

_HEAD = "# Written by `berbench setup`. An edit changes the keys of the challenges that name it."
# Where an image keeps its toolchain, which then is copied into the image of another language.
_HOMES = {
    "node": '"$(dirname "$(dirname "$(readlink -f "$(command -v node)")")")"',
    "rust": '"$(rustc --print sysroot)"',
    "go": '"$(go env GOROOT)"',
    "java": '"$(dirname "$(dirname "$(readlink -f "$(command -v javac)")")")"',
}
_BUILD_TOOL = '"$(dirname "$(dirname "$(readlink -f "$(command -v mvn || command -v gradle)")")")"'
_RESOLVERS = {"python": python, "rust": rust}
_MARK = "resolved> "
_END = "."


def image_of(commit: FixCommit, language: str, version: str, settings: EnvironmentSettings) -> str:
    images = {str(name): image for name, image in settings.images.items()}
    if language == "java" and java.uses_gradle(commit.base):
        images.setdefault("java", "gradle:jdk{version}")
    return toolchains.image(language, version, images)


def render(commit: FixCommit, choices: Choices, settings: EnvironmentSettings) -> str:
    """Gives the Dockerfile. Its text is the same for all commits with the same needs."""
    languages = used(choices).values()
    blocks = [[_HEAD], *_toolchains(commit, choices, settings)]
    blocks += [language.shared_steps(commit, choices) for language in languages]
    last = ["COPY . ."]
    last += [step for language in languages for step in language.project_steps(commit, choices)]
    return _joined([*blocks, last])


def _toolchains(
    commit: FixCommit, choices: Choices, settings: EnvironmentSettings
) -> list[list[str]]:
    """Gives the steps up to the dependencies: images, system packages, tools and variables."""
    images = {
        name: image_of(commit, name, choices.versions[name], settings) for name in used(choices)
    }
    first, *others = images
    stages = []
    main = [f"FROM {images[first]}", "WORKDIR /workspace"]
    for name in others:
        copies = [f"cp -a{'L' if name in ('go', 'java') else ''} {_HOMES[name]} /toolchain"]
        main.append(f"COPY --from={name}-tools /toolchain /opt/{name}")
        main.append(f"ENV PATH=$PATH:/opt/{name}/bin")
        if name == "java":
            copies[0] = f"{{ {copies[0]} || test -x /toolchain/bin/java; }}"  # a link may dangle
            copies.append(f"cp -aL {_BUILD_TOOL} /toolchain/tool")
            main.append("ENV JAVA_HOME=/opt/java PATH=$PATH:/opt/java/tool/bin")
        stages += [f"FROM {images[name]} AS {name}-tools", run(*copies)]
    for language in used(choices).values():
        main += language.tool_steps(commit, choices)
    if choices.system:
        main.append(_apt(choices.system))
    main += [env(name, value) for name, value in choices.variables.items()]
    return [stages, main]


def _apt(packages: tuple[str, ...]) -> str:
    """Installs those of the packages that the image's Debian has: CI's may be Ubuntu's."""
    return run(
        "export DEBIAN_FRONTEND=noninteractive && apt-get update -q",
        f"apt-cache pkgnames | grep -xF{wrapped(f'-e{name}' for name in packages)} \\\n"
        "        | xargs apt-get install -qy --no-install-recommends",
        "rm -rf /var/lib/apt/lists/*",
    )


def _joined(blocks: list[list[str]]) -> str:
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def probe(commit: FixCommit, choices: Choices, settings: EnvironmentSettings, language: str) -> str:
    """Gives a Dockerfile whose build prints a language's pins. It is empty if none are needed.

    Resolving runs the code of packages, so it belongs in a container. The last step fails by
    design: the engine then neither takes it from its cache in silence, nor keeps an image.
    """
    resolver = _RESOLVERS.get(language)
    if not resolver or not (steps := resolver.probe(commit, choices)):
        return ""
    *before, last = steps
    last += f" >/tmp/result \\\n    && echo {_END} >>/tmp/result"
    last += f" && sed 's/^/{_MARK}/' /tmp/result && false"
    return _joined([*_toolchains(commit, choices, settings), [*before, last]])


def pins_in(commit: FixCommit, language: str, log: str) -> tuple[str, ...] | None:
    """Reads the log of a probe's build. None means that the versions did not resolve."""
    lines = re.findall(rf"(?m)^(?:#\d+ )?(?:[\d.]+ )?{_MARK}(.*?)\r?$", log)
    if _END not in lines:
        return None
    return tuple(dict.fromkeys(_RESOLVERS[language].pins_among(commit, lines)))
