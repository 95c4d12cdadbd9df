"""Runs on a Dask worker: checks its installation, and hands each task to a child process.

A Dask worker is threaded, long-lived and perhaps shared. In it, a decoder would print to its log, Numba's
pool would be entered twice, and a crash would cost every task in hand.
"""

import hashlib
import pickle
import sys
import threading
import traceback
from collections.abc import Callable
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, Literal

import cloudpickle

from domain_cbir.registry import DOMAINS, domain_named
from domain_cbir.workers.processes import LastingProcess, Processes, run_job

_PACKAGES = ("domain-cbir", "numba", "numpy", "opencv-python-headless", "pillow", "pywavelets")

# How a task ended, with a pickle of what it returned or raised, or with why the worker is unfit.
Reply = tuple[Literal["returned", "raised", "unfit", "crashed"], bytes | str]

_of_thread = threading.local()
_keeping = threading.Lock()  # an errand has all the worker's threads, so errands take turns


@cache
def installed() -> dict[str, str]:
    """Return what two machines must share to give the same numbers, and to refuse the same files."""
    decoders = (package for name in DOMAINS for package in domain_named(name).decoder_packages)
    return {name: _version_of(name) for name in ("Python", *_PACKAGES, *decoders, "domain-cbir source")}


def difference_from(wanted: dict[str, str]) -> str | None:
    """Say how this process differs from another's `installed`, if it does. It completes "The worker ..."."""
    unlike = [
        f"{name} {_version_of(name)} in place of {version}"
        for name, version in wanted.items()
        if _version_of(name) != version
    ]
    return f"has {', '.join(unlike)}" if unlike else None


def relay(wanted: dict[str, str], token: str, job: bytes, task: bytes) -> Reply:
    """Run one task in this thread's child. It never raises, as Dask would log what may quote a file."""
    try:
        child = _child()
    except Exception as error:  # not the task's fault, so it must not pass for a crash
        return "unfit", f"cannot start a process ({type(error).__name__})"
    try:
        return child.answer(child.submit(_in_child, wanted, token, job, task))
    except Exception:
        _of_thread.child = None
        child.close()
        return "crashed", ""


def relay_errand(wanted: dict[str, str], threads: int, errand: bytes) -> Reply:
    """Run a function in the worker's one lasting child, which keeps what that opens. It never raises.

    In the worker itself, Dask would count every mapped file against its limit on memory.
    """
    with _keeping:
        keeper = _keeper(threads)
        try:
            return keeper.answer(keeper.submit(_errand_in_child, wanted, errand))
        except Exception:
            keeper.close()
            return "crashed", ""


@cache
def _keeper(threads: int) -> LastingProcess:
    return LastingProcess(threads)


def _child() -> Processes:
    if not getattr(_of_thread, "child", None):
        child = Processes(1)
        child.answer(child.submit(int))
        _of_thread.child = child
    return _of_thread.child


def _in_child(wanted: dict[str, str], token: str, job: bytes, task: bytes) -> Reply:
    return _reply(wanted, lambda: run_job(token, job, pickle.loads(task)))


def _errand_in_child(wanted: dict[str, str], errand: bytes) -> Reply:
    return _reply(wanted, lambda: pickle.loads(errand)())


def _reply(wanted: dict[str, str], work: Callable[[], Any]) -> Reply:
    if difference := difference_from(wanted):  # the worker may have joined after the run began
        return "unfit", difference
    try:
        return "returned", cloudpickle.dumps(work())
    except Exception as error:
        error.add_note(f"On the worker:\n{traceback.format_exc()}")
        return "raised", cloudpickle.dumps(error)


@cache  # a process goes on with the code that it loaded, whatever is installed later
def _version_of(name: str) -> str:
    if name == "Python":
        return f"{sys.version_info.major}.{sys.version_info.minor}"
    if name == "domain-cbir source":
        return _source_digest()
    return next((one.version for one in distributions(name=name)), "none")


def _source_digest() -> str:
    """Two checkouts may differ under one version number."""
    modules = sorted(Path(__file__).parents[1].rglob("*.py"), key=Path.as_posix)
    return hashlib.sha256("".join(one.read_text("utf-8") for one in modules).encode()).hexdigest()[:12]
