"""The functions that are sent to a Dask cluster.

They are closures, which travel whole: the scheduler needs no copy of this package, and a worker without one
can say so. What they enclose is no argument, so Dask never shows it in a log or on its dashboard.
"""

from collections.abc import Callable
from typing import Any

_LACKS = "cannot import {}"


def of_check(wanted: dict[str, str]) -> Callable[[], str | None]:
    def check_domain_cbir() -> str | None:
        try:
            from domain_cbir.workers.installation import difference_from
        except ImportError as error:
            return _LACKS.format(error.name)
        return difference_from(wanted)

    return check_domain_cbir


def of_job(job: bytes) -> Callable[[], bytes]:
    def domain_cbir_job() -> bytes:
        return job

    return domain_cbir_job


def of_task(wanted: dict[str, str], token: str, task: bytes) -> Callable[[bytes], tuple[str, Any]]:
    """It answers with the worker's address and a `relay.Reply`."""

    def domain_cbir_task(job: bytes) -> tuple[str, Any]:
        from distributed import get_worker

        try:
            from domain_cbir.workers.relay import relay
        except ImportError as error:
            return get_worker().address, ("unfit", _LACKS.format(error.name))
        return get_worker().address, relay(wanted, token, job, task)

    return domain_cbir_task
