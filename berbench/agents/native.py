"""What the YAML file of a maker's native CLI says: its download, its logins and its models."""

from functools import cached_property

from berbench.agents.lock import Pin
from berbench.config.model import FileModel, Many, Model
from berbench.config.tool import ModelSpec, OptionSpec
from berbench.models import catalogue


class Distribution(Model):
    """Where a CLI comes from. `{version}`, `{architecture}` and `{cpu}` (npm's) are replaced."""

    executable: str
    """Below the installed folder."""
    companions: Many[str] = ()
    """Globs of what the executable needs beside it, for a `binary:` that is copied."""
    needs_glibc: bool = False
    wheel_package: str
    wheels: dict[str, Pin]
    """That package's release for each version of the CLI. Locks name these, so none is removed."""
    wheel_folder: str
    npm_package: str
    """Its `latest` tag names the newest version."""
    npm_build: str
    npm_folder: str


class Route(Model):
    """One way to log in: variables of the host, or a JSON file."""

    env: Many[str] = ()
    optional_env: Many[str] = ()
    file: str = ""
    """Below the home, on the host and in the sandbox."""
    folder_env: str = ""
    """Names the folder that holds the file on the host, if it is set."""
    holds: str = ""
    """The entry that the file must have."""
    keep: Many[str] = ()
    """Other entries to pass on."""
    api_key: bool = False
    """The secret reaches the CLI as its `key_variable`."""
    provider: str = ""
    """The value of the `provider` option that this route serves."""
    hosts: Many[str] = ()
    """In place of the tool's. `{region}` is the AWS region."""


class Builtin(FileModel):
    revision: int
    version: str
    install: Distribution
    hosts: Many[str]
    key_variable: str
    routes: Many[Route]
    """In order of preference."""
    login_hint: str
    macos_hint: str = ""
    provider: str
    """It runs the catalogue's models of this maker."""
    model_prefixes: Many[str] = ()
    first_models: Many[str]
    """Those of the first release. Files were written against just these, so none is added."""
    efforts_above_max: Many[str] = ()
    same_effort: dict[str, dict[str, str]] = {}
    """By API id: efforts that the CLI takes, and runs as another."""
    options: dict[str, OptionSpec]
    """Each one's default does nothing, and stays out of the key."""
    counts: Many[str] = ()
    """The options that take a whole number."""

    @cached_property
    def models(self) -> dict[str, ModelSpec]:
        listed = catalogue.listed_models((self.provider,))
        return {
            prefix + name: self._with_own_efforts(model)
            for prefix in ("", *self.model_prefixes)
            for name, model in listed.items()
        }

    def find_model(self, name: str) -> ModelSpec | None:
        """Returns the model of a name or an API id, even of one that is newer than the release."""
        for prefix in self.model_prefixes:
            name = name.removeprefix(prefix)
        model = catalogue.find_model(name, (self.provider,))
        return model and self._with_own_efforts(model)

    def _with_own_efforts(self, model: ModelSpec) -> ModelSpec:
        if "max" not in model.effort:
            return model
        return model.model_copy(update={"effort": (*model.effort, *self.efforts_above_max)})
