"""Ctrl-C and SIGTERM. They stop work at once, but never in the middle of a write."""

import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

Item = TypeVar("Item")

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_REPEAT_S = 0.5

kept: list[str] = []
"""What has been saved, for the last line of an interrupted command."""


@dataclass
class _Deferral:
    signal_number: int = 0
    listening: bool = False
    """Whether a signal may raise, as it may while `until_interrupted` waits for an item."""
    stopped_after: str = ""

    def note(self, number: int, _: object) -> None:
        unwinding = self.signal_number and sys.exc_info()[0]
        self.signal_number = self.signal_number or number
        if self.listening and not unwinding:
            raise KeyboardInterrupt


def _deferral() -> _Deferral | None:
    owner = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    return owner if isinstance(owner, _Deferral) and threading.current_thread() is threading.main_thread() else None


@contextmanager
def deferred() -> Iterator[None]:
    """Signals wait for the end of the block. Within it they only end loops over `until_interrupted`."""
    if threading.current_thread() is not threading.main_thread():  # no other is interrupted
        yield
        return
    state = _deferral() or _Deferral()
    listening, state.listening = state.listening, False
    handlers = _handle(dict.fromkeys(STOP_SIGNALS, state.note))
    try:
        yield
    finally:
        state.listening = listening
        _handle(handlers)
        if state.signal_number and not isinstance(sys.exc_info()[1], Exception):  # an error says more
            signal.raise_signal(state.signal_number)


def until_interrupted(items: Iterable[Item], unit: str) -> Iterator[Item]:
    """In a `deferred` block, the items up to a signal. Making one is interrupted; the loop's body is not.

    Before the first item there is nothing to keep, so the signal raises KeyboardInterrupt.
    """
    state, iterator, count = _deferral() or _Deferral(), iter(items), 0
    end: Any = object()
    while not state.signal_number:
        try:
            state.listening = True
            item = next(iterator, end)
            state.listening = False
        except BaseException as error:
            state.listening = False
            if state.signal_number and not isinstance(error, OSError):  # compiled code raises errors of its own
                break
            raise
        if item is end:
            return
        yield item
        count += 1
    if not count:
        raise KeyboardInterrupt
    state.stopped_after = f"{count} {unit}{'s' * (count > 1)}"


def stopped_after() -> str:
    """Such as "3 frames", if a signal has ended a loop of this `deferred` block."""
    return (_deferral() or _Deferral()).stopped_after


def until_stopped(work: Callable[[], None], *, exiting: bool = True) -> int:
    """Run `work` until it returns, or until SIGINT or SIGTERM. Returns the signal's number, or 0.

    If the process is `exiting` after that, further signals are ignored.
    """
    received, hook = 0, sys.unraisablehook

    def stop(number: int, _: object) -> None:
        nonlocal received
        if received and sys.exc_info()[0]:
            return  # Ctrl-C under `ros2 launch` arrives twice, and the second must not interrupt the clean-up
        received = received or number
        # An interrupt that lands in a finaliser or in one of LLVM's callbacks is swallowed, so it is repeated.
        sys.unraisablehook = lambda _: None
        signal.setitimer(signal.ITIMER_REAL, _REPEAT_S, _REPEAT_S)
        raise KeyboardInterrupt

    handlers = _handle(dict.fromkeys((*STOP_SIGNALS, signal.SIGALRM), stop))
    try:
        work()
    except BaseException:
        if not received:  # compiled code turns an interrupt into errors of its own
            raise
        _handle(dict.fromkeys(handlers, signal.SIG_IGN))  # here, while `stop` still sees the exception
    finally:
        if received:
            signal.setitimer(signal.ITIMER_REAL, 0)
        if received and exiting:
            _handle(dict.fromkeys(handlers, signal.SIG_IGN))
        elif signal.getsignal(signal.SIGINT) != signal.SIG_IGN or not exiting:  # else an inner call was stopped
            _handle(handlers)
            sys.unraisablehook = hook
    return received


def _handle(handlers: Mapping[signal.Signals, Any]) -> dict[signal.Signals, Any]:
    """Returns the handlers before."""
    return {number: signal.signal(number, handler) for number, handler in handlers.items()}
