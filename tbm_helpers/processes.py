"""What every process that we start does first."""

import os
import signal
import threading
import warnings

import psutil

# loky replaces a worker whose memory has grown, as it does with TensorFlow or a large scan. No work is lost.
warnings.filterwarnings("ignore", "A worker stopped while some jobs were given")


def end_with(parent: int) -> None:
    def watch() -> None:
        try:
            psutil.Process(parent).wait()
        finally:
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def serve(parent: int) -> None:
    """Leave interrupts to the parent, and end when it does. A pool's own workers would go on through their queue."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    end_with(parent)
