"""What every worker process does first."""

import os
import signal
import threading
import time


def serve(parent: int) -> None:
    """Leave interrupts to the parent, and end when it does. A pool's own workers would go on through their queue."""

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
