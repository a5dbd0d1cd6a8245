"""Asking many machines at once."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from kbfleet.errors import DeadlineError

K = TypeVar("K")
T = TypeVar("T")


def each(work: Callable[[K], T], items: Iterable[K], workers: int = 16) -> dict[K, T]:
    """Run `work` on the items in threads, and return the results by item, in order.

    The first error is raised.
    """
    keys = list(items)
    pool = ThreadPoolExecutor(workers)
    try:
        return dict(zip(keys, pool.map(work, keys), strict=True))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def within(seconds: float, work: Callable[[], T]) -> T:
    """Work that overruns is left behind on its thread, which cannot keep the program alive."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        return outcome.result(seconds)
    except TimeoutError:
        raise DeadlineError(f"No answer within {seconds:.0f} s.") from None
