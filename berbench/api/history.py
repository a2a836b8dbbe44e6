"""`berbench history`: an experiment's configs over time. It runs nothing."""

from collections.abc import Iterable
from contextlib import suppress

from pydantic import TypeAdapter

from berbench.api.bench import Bench, as_names
from berbench.config.pricing import load_rates
from berbench.errors import InfrastructureError
from berbench.plan.cells import Matrix, load_matrix
from berbench.plan.plan import pulled_plan
from berbench.records.base import NeedsUpgrade
from berbench.records.recipe import Recipe
from berbench.report.exclusions import sentences
from berbench.report.history import (
    HEADER,
    History,
    headline,
    history_of,
    relatives_in,
    remarks,
    rows,
)
from berbench.store import Store, layout
from berbench.store.address import open_cache
from berbench.store.cache import Cache
from berbench.store.kinds import TAKE, Read, id_of, key_of, read_keyed

__all__ = ["HEADER", "History", "as_json", "build", "exclusions", "headline", "remarks", "rows"]

# Of the cache's other cells, the newest are looked at: so many for each of the experiment's own.
_OTHERS_PER_CELL = 20
_FEWEST_OTHERS = 2000


def build(
    bench: Bench, name: str, challenges: Iterable[str] = (), *, require_cache: bool = False
) -> History:
    """Gives each config's generations and versions, from the store and the cache.

    With `require_cache`, a cache that cannot be read is an error: a gate must not pass for want of
    last week's results.
    """
    project = bench.project
    store = Store(project.results)
    cache = open_cache(project, store)
    matrix = load_matrix(project, name, as_names(challenges))
    plan = pulled_plan(matrix, store, cache)
    outage = _pull_earlier_versions(matrix, cache)
    if outage and require_cache:
        raise InfrastructureError(
            f"The cache cannot be read ({outage}), so earlier results may be missing.",
            "Try again, or set BERBENCH_CACHE=off to go by this machine's results alone.",
        )
    return history_of(plan, store, load_rates(project))


def _pull_earlier_versions(matrix: Matrix, cache: Cache) -> str:
    """Fetches the cells that other releases of the tools made. Gives the cache's outage, if any."""
    if not cache.shared:
        return ""
    from berbench.store.shared_cache import SharedCache, in_parallel

    assert isinstance(cache, SharedCache)
    relatives = relatives_in(matrix)

    def is_related(name: str, read: Read) -> bool:
        with suppress(NeedsUpgrade):
            return bool(relatives(read_keyed(Recipe, layout.RECIPE, key_of(name), read)))
        return False

    others = set(cache.keys(TAKE)) - {cell.key for cell in matrix.cells}
    unseen = (key for key in others if cache.absent(TAKE.subject(key)))
    newest = (max(filter(TAKE.has, cache.names(TAKE.subject(key))), default="") for key in unseen)
    most = max(_FEWEST_OTHERS, _OTHERS_PER_CELL * len(matrix.cells))
    takes = sorted(filter(None, newest), key=id_of)[-most:]  # ids start with the time
    found = in_parallel(lambda name: cache.peek(name, is_related), takes)
    cache.pull(TAKE.subject(key_of(name)) for name, hit in zip(takes, found, strict=True) if hit)
    return cache.outage


def exclusions(history: History) -> list[str]:
    """Names, in sentences, the challenges that were excluded after they had results."""
    return sentences(history.late_exclusions)


def as_json(history: History) -> object:
    """What `history --json` prints."""
    return TypeAdapter(History).dump_python(history, mode="json")
