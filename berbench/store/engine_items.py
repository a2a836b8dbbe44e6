"""The images and volumes that this store's runs put on a Docker engine.

An engine may serve many projects and users, so these notes are all that `cache gc` goes by.
"""

from contextlib import suppress
from typing import Literal

from berbench.records.base import Record, canonical, digest
from berbench.records.recipe import Environment, StepRecipe
from berbench.store import disk
from berbench.store.store import Store


class EngineItem(Record):
    kind: Literal["image", "volume"]
    name: str
    purpose: str
    """It is in use while a challenge or an experiment has the same."""


def image_purpose(environment: Environment) -> str:
    recipe = digest(canonical([environment.dockerfile, environment.build_args]))
    return f"commit {environment.base_commit[:12]}, Dockerfile {recipe[:12]}"


def volume_purpose(step: StepRecipe) -> str:
    return f"{step.tool} {step.version}"


def note(store: Store, item: EngineItem) -> None:
    path = store.paths.engine_items / digest(item.name)
    with suppress(OSError):  # at worst, it is never collected
        if not path.exists():
            store.create()
            disk.replace_file(path, item.model_dump_json().encode(), durable=False)


def noted(store: Store) -> list[EngineItem]:
    items = []
    folder = store.paths.engine_items
    for name in disk.names_in(folder):
        with suppress(FileNotFoundError, ValueError):
            items.append(EngineItem.model_validate_json((folder / name).read_bytes()))
    return items


def forget(store: Store, item: EngineItem) -> None:
    (store.paths.engine_items / digest(item.name)).unlink(missing_ok=True)
