"""Threads that pass a baton, so that exactly one runs and the test says which."""

import threading
from concurrent.futures import Future
from types import SimpleNamespace

_local = threading.local()


class Killed(BaseException):
    """Unwinds a task whose process has died."""


class Task:
    """Does nothing until it is resumed."""

    def __init__(self, process, role, work):
        self.process = process
        self.role = role
        self.done = False
        self.killed = False
        self.error = None
        self.twists = []  # what is to happen at its coming remote calls
        self.calls = 0  # since it was last resumed
        self.is_ready = lambda: True
        self._go, self._back = threading.Lock(), threading.Lock()
        self._go.acquire()
        self._back.acquire()
        threading.Thread(target=self._main, args=[work], daemon=True).start()

    def resume(self, twists=()):
        """Returns once the task has ended, paused or blocked."""
        self.twists, self.calls = list(twists), 0
        self._go.release()
        self._back.acquire()
        if self.error:
            raise self.error

    def kill(self):
        self.killed = True
        self.resume()

    def pause(self, until=lambda: True):
        """Called by the task itself."""
        if not self.killed:
            self.is_ready = until
            self._back.release()
            self._go.acquire()
        if self.killed:
            raise Killed

    def _main(self, work):
        _local.task = self
        self._go.acquire()
        try:
            work()
        except Killed:
            pass
        except BaseException as error:
            self.error = error
        self.done = True
        self._back.release()


def current_task():
    return _local.task


def _block_until(condition):
    while not condition():
        current_task().pause(condition)


# What the core waits on, remade so that a waiting task hands the baton back.


class BatonFuture(Future):
    def result(self):
        _block_until(self.done)
        return super().result()


class BatonLock:
    _held = False

    def acquire(self):
        _block_until(lambda: not self._held)
        self._held = True

    def release(self, *_):
        self._held = False

    __enter__, __exit__ = acquire, release


class BatonCondition(BatonLock):
    def wait_for(self, predicate, timeout):
        """The time-out is over whenever the task is resumed."""
        self._held = False
        current_task().pause()
        self._held = True
        return predicate()

    def notify_all(self):
        pass


class InlineExecutor:
    map = staticmethod(map)

    def __init__(self, *_):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


def inline_thread(target, **_):
    return SimpleNamespace(start=target, join=lambda timeout: None)


baton_threading = SimpleNamespace(Lock=BatonLock, Condition=BatonCondition, Thread=inline_thread)
