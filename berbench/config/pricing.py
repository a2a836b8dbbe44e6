"""pricing.yaml: the user's own rates, in USD per million tokens."""

from typing import Annotated, Literal

from pydantic import Field

from berbench.config.files import yaml_files
from berbench.config.model import FileModel, Model
from berbench.config.project import Project, layered
from berbench.paths import user_config_dir

Rate = Annotated[float, Field(ge=0)] | None


class Rates(Model):
    """Laid over the built-in prices rate by rate. All zeros mean unknown."""

    input: Rate = None
    cache_read: Rate = None
    cache_write: Rate = None
    output: Rate = None


class PricingFile(FileModel):
    kind: Literal["Pricing"] | None = None
    models: dict[str, Rates] = {}
    """By the model's API id."""


def load_rates(project: Project) -> dict[str, Rates]:
    """The user's rates, with the project's over them."""
    rates: dict[str, Rates] = {}
    for folder in (user_config_dir(), project.folder):
        if path := yaml_files(folder).get("pricing"):
            for model, own in PricingFile.read(path).models.items():
                rates[model] = layered(rates.get(model, Rates()), own)
    return rates
