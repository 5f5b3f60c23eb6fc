"""A runtime whose threads pass a baton, so that exactly one runs, on the test's own clock."""

import math
import random
import threading

from slingshot.concurrency.runtime import Runtime


class Killed(BaseException):
    """Unwinds a task whose process has died."""


class Task:
    """A thread that does nothing until it is resumed."""

    def __init__(self, process, role, work):
        self.process = process
        self.role = role
        self.done = self.killed = False
        self.paused = False  # in a remote call, until the test lets it go on
        self.error = None
        self.until, self.wake_at = lambda: True, math.inf
        self._go, self._back = threading.Lock(), threading.Lock()
        self._go.acquire()
        self._back.acquire()
        threading.Thread(target=self._main, args=[work], daemon=True).start()

    def resume(self):
        """Returns once the task has ended or blocked."""
        self._go.release()
        self._back.acquire()
        if self.error:
            raise self.error

    def block(self, until, wake_at=math.inf):
        """Called by the task itself."""
        if not self.killed:
            self.until, self.wake_at = until, wake_at
            self._back.release()
            self._go.acquire()
        if self.killed:
            raise Killed

    def pause(self):
        self.paused = True
        self.block(lambda: not self.paused)

    def _main(self, work):
        self._go.acquire()
        try:
            if not self.killed:
                work()
        except Killed:
            pass
        except BaseException as error:
            self.error = error
        self.done = True
        self._back.release()


class Scheduler:
    def __init__(self):
        self.now = 1_000_000.0
        self.tasks = []
        self.current = None

    def start(self, process, role, work):
        self.tasks.append(Task(process, role, work))
        return self.tasks[-1]

    def run(self, seconds=0):
        """Runs every task that can run, oldest first, while that much time passes."""
        end = self.now + seconds
        while True:
            while task := next((t for t in self.tasks if t.wake_at <= self.now or t.until()), None):
                self._resume(task)
            if self.now >= end:
                return
            self.now = min([end, *(task.wake_at for task in self.tasks)])

    def kill(self, tasks):
        for task in tasks:
            task.killed = True
        for task in tasks:
            self._resume(task)

    def _resume(self, task):
        self.current = task
        try:
            task.resume()
        finally:
            self.current = None
            if task.done:
                self.tasks.remove(task)


class ModelRuntime(Runtime):
    """What one process of the model gets."""

    def __init__(self, scheduler, process):
        self._scheduler = scheduler
        self._process = process
        self.random = random.Random(0)

    @property
    def task(self):
        return self._scheduler.current

    def now(self):
        return self._scheduler.now

    wall_time = now

    def spawn(self, work, name):
        current = self._scheduler.current
        if current and current.killed:
            raise Killed
        self._scheduler.start(self._process, name, work)

    def sleep(self, seconds):
        self.block(lambda: False, seconds)

    def wait(self, future, timeout=None):
        return self.block(future.done, timeout)

    def condition(self):
        return _Condition(self)

    def block(self, until, timeout):
        if not until():
            # A wait too short for a float of this size must still let time pass.
            seconds = math.inf if timeout is None else max(timeout, 1e-6)
            self._scheduler.current.block(until, self.now() + seconds)
        return until()


class _Condition:
    """Needs no lock, because tasks give way only where they block."""

    def __init__(self, runtime):
        self._runtime = runtime
        self._waiters = []

    def __enter__(self):
        pass

    def __exit__(self, *_):
        pass

    def wait(self, timeout=None):
        self._waiters.append(waiter := object())
        if not (notified := self._runtime.block(lambda: waiter not in self._waiters, timeout)):
            self._waiters.remove(waiter)
        return notified

    def wait_for(self, predicate, timeout=None):
        return self._runtime.block(predicate, timeout)

    def notify(self):
        del self._waiters[:1]

    def notify_all(self):
        self._waiters.clear()
