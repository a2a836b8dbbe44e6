"""pricing.yaml: the user's own rates, in USD per million tokens."""

import re
from contextlib import suppress
from datetime import date
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from berbench.config.files import yaml_files
from berbench.config.model import FileModel, Model, fault
from berbench.config.project import Project, layered
from berbench.paths import user_config_dir

Rate = Annotated[float, Field(ge=0)] | None


def _month_or_day(text: str) -> str:
    if re.fullmatch(r"[0-9]{4}-[0-9]{2}(-[0-9]{2})?", text):
        with suppress(ValueError):
            date.fromisoformat(f"{text}-01"[:10])
            return text
    raise fault(f"'{text[:60]}' is not a month or a day", "Write it as 2026-05 or 2026-05-31.")


class Rates(Model):
    """Laid over the built-in prices rate by rate. All zeros mean unknown."""

    input: Rate = None
    cache_read: Rate = None
    cache_write: Rate = None
    output: Rate = None
    cutoff: Annotated[str, AfterValidator(_month_or_day)] | None = None
    """The month or day on which the model's training data ends."""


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
                rates[model] = layered(rates.get(model, Rates.blank()), own)
    return rates
