"""Putting off Ctrl-C and SIGTERM until the run can be saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType


@contextlib.contextmanager
def defer_stop_signals() -> Iterator[list[int]]:
    """Yield a list that a signal is added to. A second Ctrl-C interrupts at once.

    When the block ends, Ctrl-C becomes KeyboardInterrupt and SIGTERM becomes SystemExit(143).
    """
    received: list[int] = []

    def handle_signal(signal_number: int, frame: FrameType | None) -> None:
        if signal_number == signal.SIGINT and signal_number in received:
            raise KeyboardInterrupt
        received.append(signal_number)

    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():  # only it receives signals
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                previous = signal.signal(signal_number, handle_signal)
                restore.callback(signal.signal, signal_number, previous or signal.SIG_DFL)
        yield received
    if received:
        raise KeyboardInterrupt if received[0] == signal.SIGINT else SystemExit(128 + received[0])
