"""Runs on a Dask worker, and hands each task to a child process such as the local pool has.

A Dask worker is threaded, long-lived and perhaps shared. In it, a decoder would print to its log, muting
one would mute all, Numba's pool would be entered twice, and a crash would cost every task in hand.
"""

import pickle
import threading
import traceback

import cloudpickle

from domain_cbir.workers.installation import difference_from
from domain_cbir.workers.processes import Processes, run_job

Reply = tuple[str, bytes | str]  # "returned" or "raised" with a pickle; "unfit" with why; or "crashed"

_of_thread = threading.local()


def relay(wanted: dict[str, str], token: str, job: bytes, task: bytes) -> Reply:
    """Never raises, because Dask logs what a task raises, and that may quote a file or its name."""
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


def _child() -> Processes:
    if not getattr(_of_thread, "child", None):
        child = Processes(1)
        child.answer(child.submit(int))
        _of_thread.child = child
    return _of_thread.child


def _in_child(wanted: dict[str, str], token: str, job: bytes, task: bytes) -> Reply:
    if difference := difference_from(wanted):  # the worker may have joined after the run began
        return "unfit", difference
    try:
        return "returned", cloudpickle.dumps(run_job(token, job, pickle.loads(task)))
    except Exception as error:
        error.add_note(f"On the worker:\n{traceback.format_exc()}")
        return "raised", cloudpickle.dumps(error)
