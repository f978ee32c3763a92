"""What the notebooks of one `tbm run` share while they run side by side: its workers, and word of who has finished."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from multiprocessing.managers import BaseManager
from typing import Any

from tbm_helpers.learning.training import pool
from tbm_helpers.run.results import NOTEBOOK

address: Any = None  # of the `tbm run` that this process is, or that started it
_turns: Any = None


class Turns:
    """The notebooks that have been started. They start in order, so any earlier one is here or needs no running."""

    def __init__(self) -> None:
        self.started: dict[str, Future[None]] = {}

    def wait(self, before: str, number: str) -> None:
        for name, running in list(self.started.items()):
            if name < before and name.startswith(number):
                running.result()


@contextmanager
def offering(workers: pool.Pool, turns: Turns) -> Iterator[None]:
    """Serve both to the kernels that start inside this block, over a private socket that needs this process's key."""
    global address

    class Offer(BaseManager): ...

    Offer.register("workers", lambda: workers)
    Offer.register("turns", lambda: turns)
    server: Any = Offer().get_server()
    server.stop_event = threading.Event()
    threading.Thread(target=server.accepter, daemon=True).start()
    address = server.address
    try:
        yield
    finally:
        address = None


def join(offered_at: Any) -> None:
    global address, _turns

    class Offer(BaseManager): ...

    Offer.register("workers")
    Offer.register("turns")
    offer: Any = Offer(offered_at)
    offer.connect()
    address, pool.borrowed, _turns = offered_at, offer.workers(), offer.turns()


def wait_for_earlier(number: str = "") -> None:
    """Return once the earlier notebook with this number has finished, or all earlier ones have."""
    if _turns:
        _turns.wait(os.environ[NOTEBOOK], number)
