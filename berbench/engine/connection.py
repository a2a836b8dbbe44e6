"""The connection to a Dask scheduler, with its failures turned into our errors."""

import logging
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from typing import Any

from berbench.errors import BerbenchError, InfrastructureError, UserError
from berbench.records.base import new_id
from berbench.units import seconds_from

log = logging.getLogger(__name__)


class Connection:
    """A Dask client. Making one waits for a scheduler and a worker, and checks their version."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._patience_seconds = seconds_from("BERBENCH_CLUSTER_TIMEOUT", 30)
        self._version = metadata.version("berbench")
        self.client = self._connect()
        try:
            self._wait_for_a_worker()
            self._require_versions()
        except BaseException:
            self.close()
            raise
        self._worker_seen_at = time.monotonic()
        self._looked_at = self._worker_seen_at

    def _connect(self) -> Any:
        try:
            from distributed import Client
        except ImportError:
            raise UserError("--scheduler needs Dask.", "pip install distributed") from None
        for name in ("distributed", "distributed.client"):  # they log tracebacks of what we report
            logging.getLogger(name).setLevel(logging.CRITICAL)
        warnings.filterwarnings("ignore", "Sending large graph")
        untyped_client: Any = Client
        try:
            return untyped_client(
                self._address, timeout=self._patience_seconds, set_as_default=False
            )
        except Exception as error:
            raise UserError(
                f"No Dask scheduler answers at {self._address}: {error}",
                "Check the address. For tls://, set the certificates: docs/reference/cache.md.",
            ) from None

    def close(self) -> None:
        with suppress(Exception):
            self.client.close(timeout=5)

    def _wait_for_a_worker(self) -> None:
        deadline = time.monotonic() + self._patience_seconds
        if not self.threads():
            log.info("Waiting for a worker to join %s", self._address)
        while not self.threads():
            if time.monotonic() > deadline:
                raise UserError(
                    f"The cluster at {self._address} has no worker.",
                    f"Start one with: dask worker {self._address} --nthreads 2",
                )
            time.sleep(0.25)

    def _require_versions(self) -> None:
        with self.errors():  # a function that a worker without berbench can load too
            found = self.client.run(metadata.version, "berbench", on_error="return")
        for worker, version in found.items():
            if version != self._version:
                has = f"berbench {version}" if isinstance(version, str) else "no berbench"
                raise UserError(
                    f"The worker {worker} has {has}, and this machine has {self._version}.",
                    "Install the same there, from a clone at the same commit: pip install '.[all]'",
                )

    def require_any_worker(self) -> None:
        """Raises InfrastructureError once the cluster has been without a worker for too long."""
        now = time.monotonic()
        if now - self._looked_at < self._patience_seconds / 10:
            return
        if self.threads():
            self._worker_seen_at = now
        elif self._looked_at - self._worker_seen_at > self._patience_seconds:
            raise InfrastructureError(f"The cluster at {self._address} has no worker left.")
        elif now - self._looked_at > self._patience_seconds:  # nobody has looked meanwhile
            self._worker_seen_at = now
        self._looked_at = now

    def threads(self) -> dict[str, int]:
        """The number of threads, by worker."""
        with self.errors():
            return dict(self.client.nthreads(callback_timeout=self._patience_seconds))

    def on_scheduler(self, function: Callable[..., Any], *arguments: object) -> Any:
        with self.errors():
            return self.client.run_on_scheduler(function, *arguments)

    def on_workers(self, function: Callable[[str, bytes], Any], request: bytes) -> dict[str, Any]:
        """Calls `function` on every worker, with our version and the request."""
        with self.errors():
            return dict(self.client.run(function, self._version, request))

    def submit(self, function: Callable[[str, bytes], Any], request: bytes) -> Any:
        """Queues `function` for one worker, with our version and the request."""
        with self.errors():
            return self.client.submit(function, self._version, request, key=f"berbench-{new_id()}")

    @contextmanager
    def errors(self) -> Iterator[None]:
        from distributed.client import FutureCancelledError

        try:
            yield
        except BerbenchError:
            raise
        except FutureCancelledError:
            raise InfrastructureError(
                f"The scheduler at {self._address} is gone, or dropped the job.",
                "Start the cluster again: the next run collects what its workers finished.",
            ) from None
        except Exception as error:
            raise InfrastructureError(
                f"The cluster at {self._address} failed: {type(error).__name__}: {error}",
                "See the logs of the scheduler and the workers. All need this berbench.",
            ) from error
