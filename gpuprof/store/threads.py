"""Threads that run inside the user's program."""

import signal
import threading
from collections.abc import Callable


def start_quiet_thread(name: str, work: Callable[[], object]) -> None:
    """It takes no signals. One that the program blocks, to wait for it, would otherwise come here and end the process.

    So would SIGXFSZ, when a write passes the limit on a file's size. Raises `RuntimeError` if no thread can start.
    """
    thread = threading.Thread(target=work, name=name, daemon=True)
    if not hasattr(signal, "pthread_sigmask"):
        thread.start()
        return
    # Read apart, since setting a mask runs pending handlers, which may raise.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        thread.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
