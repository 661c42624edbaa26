"""Waits for descriptors and signals, and calls their handlers."""

import math
import os
import select
import signal
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future

from gpenergyd.model.errors import UserError

Handler = Callable[[], float | None]
"""It may return a number of seconds for which its descriptor is ignored, so that a flood comes in batches."""


class Events:
    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._handlers: dict[int, Handler] = {}
        self._ignored_until: dict[int, float] = {}

    def now(self) -> float:
        """The clock by which `wait` goes."""
        return time.monotonic()

    def watch(self, descriptor: int, handler: Handler, events: int = select.EPOLLIN) -> None:
        (self._epoll.modify if descriptor in self._handlers else self._epoll.register)(descriptor, events)
        self._handlers[descriptor] = handler

    def unwatch(self, descriptor: int) -> None:
        """Call it before closing a descriptor."""
        if self._handlers.pop(descriptor, None):
            self._epoll.unregister(descriptor)
            self._ignored_until.pop(descriptor, None)

    def when_done(self, future: Future[None], handler: Callable[[], None]) -> None:
        """Call the handler on the loop, once another thread has finished."""
        done = os.eventfd(0)
        future.add_done_callback(lambda _: os.eventfd_write(done, 1))
        self._once(done, handler)

    def when_ended(self, pid: int, handler: Callable[[], None]) -> None:
        """Call the handler once a process has ended, however it does. Raises UserError."""
        try:
            self._once(os.pidfd_open(pid), handler)
        except OSError as error:
            raise UserError(f"cannot watch process {pid}: {error.strerror}") from None

    def _once(self, descriptor: int, handler: Callable[[], None]) -> None:
        def finish() -> None:
            self.unwatch(descriptor)
            os.close(descriptor)
            handler()

        self.watch(descriptor, finish)

    def watch_signals(self, handlers: Mapping[signal.Signals, Callable[[], None]]) -> None:
        """These run between other handlers, never in the middle of a change to the machine."""
        reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

        def dispatch() -> None:
            for number in os.read(reader, 256):
                handlers[signal.Signals(number)]()

        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for number in handlers:
            signal.signal(number, lambda *_: None)
        self.watch(reader, dispatch)

    def wait(self, until: float) -> bool:
        """Handle what is ready, waiting no longer than until this monotonic time. Tells whether any was."""
        now = self.now()
        if self._ignored_until:
            until = min(until, self._heed_again(now))
        if not (events := self._epoll.poll(None if until == math.inf else max(until - now, 0), 16)):
            return False
        # The handlers are looked up first: one may close a descriptor whose number another then reuses.
        for descriptor, handler in [(descriptor, self._handlers[descriptor]) for descriptor, _ in events]:
            if self._handlers.get(descriptor) is handler and (seconds := handler()):
                self._ignored_until[descriptor] = self.now() + seconds
                self._epoll.modify(descriptor, 0)
        return True

    def _heed_again(self, now: float) -> float:
        """Watch the descriptors whose rest is over. Returns when the next one's is."""
        for descriptor, end in list(self._ignored_until.items()):
            if end <= now:
                del self._ignored_until[descriptor]
                self._epoll.modify(descriptor, select.EPOLLIN)
        return min(self._ignored_until.values(), default=math.inf)
