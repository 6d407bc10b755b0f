"""Work that cannot be interrupted runs in a worker process, which can be killed.

A worker is a fresh interpreter that imports only what it is asked to call. multiprocessing would import the host's
`__main__` again, and refuses to start a child inside a daemonic process such as Celery's.
"""

import atexit
import os
import pickle
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import psutil

from nl2sql_assets.errors import Nl2sqlError
from nl2sql_assets.streaming.stopping import raise_if_stopped

_POLL_SECONDS = 0.02
_PARENT_POLL_SECONDS = 0.2
_MAIN = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import serve; serve(*map(int, sys.argv[1:3]))"

# A function, named as "package.module:name", and its arguments.
Call = tuple[Any, ...]


class WorkerFailed(Nl2sqlError):
    """The process died, or its function raised an error that is not one of ours."""


class Worker:
    """One process, for one caller at a time. It prints nothing, and ends when the process that started it does."""

    def __init__(self, preparations: Sequence[Call] = ()) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            # The host may have set a default timeout for sockets.
            ours.setblocking(True)
            theirs.setblocking(True)
            self._process = subprocess.Popen(
                [sys.executable, "-c", _MAIN, str(theirs.fileno()), str(os.getpid()), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                # Out of the terminal's process group, so that Ctrl-C reaches only the parent. Not a session of its
                # own, as Linux shares the cores between sessions evenly, whatever their priority.
                process_group=0,
            )
            self._connection = Connection(ours.detach())
        self.pid = self._process.pid
        self._prepared: dict[str, Call] = {}
        for call in preparations:
            self.prepare(call)

    def call(self, function: str, *arguments: object, watch: Callable[[], None] | None = None) -> Any:
        """Returns or raises what `function`, named as "package.module:name", does.

        `watch` is called many times a second meanwhile. If it raises, or a stop comes, the process is killed.
        """
        return self._exchange([(function, arguments, True)], watch)

    def repeat(self, function: str, *arguments: object, watch: Callable[[], None]) -> Generator[Any, None, None]:
        """As `call`, until the answer is empty. The process works one call ahead, so leaving early kills it."""
        message = function, arguments, True
        try:
            answer = self._exchange([message, message], watch)
            while answer:
                yield answer
                answer = self._exchange([message], watch)
            self._exchange([], watch)
        except BaseException:
            self.kill()
            raise

    def _exchange(self, messages: list[Call], watch: Callable[[], None] | None) -> Any:
        """Sends these, and waits for the oldest answer that is due."""
        try:
            for message in messages:
                self._connection.send(message)
            while not self._connection.poll(_POLL_SECONDS):
                raise_if_stopped()
                if watch:
                    watch()
            error, value = self._connection.recv()
        except (EOFError, ConnectionError):
            self.kill()
            raise WorkerFailed(f"its worker process ended with status {self._process.returncode}") from None
        except BaseException:
            self.kill()
            raise
        if error:
            raise error
        return value

    def prepare(self, call: Call) -> None:
        """Has the call made, unless it was the last of its function, and does not wait for it."""
        if self._prepared.get(call[0]) != call:
            self._prepared[call[0]] = call
            with suppress(ConnectionError):
                self._connection.send((call[0], call[1:], False))

    def wait_until_prepared(self, watch: Callable[[], None] | None = None) -> None:
        self.call("os:getpid", watch=watch)

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def held_bytes(self) -> int:
        """Its resident memory, without the mapped files that the system can drop."""
        try:
            memory = psutil.Process(self.pid).memory_info()
        except psutil.Error:
            return 0
        return int(memory.rss - getattr(memory, "shared", 0))

    def memory_watch(self, most_mb: int | None, error: Exception) -> Callable[[], None]:
        """A `watch` that raises once the process holds this much more than it does now."""
        held_before = self.held_bytes() if most_mb else 0

        def watch() -> None:
            if most_mb and self.held_bytes() - held_before > most_mb * 10**6:
                raise error

        return watch

    def unnamed_file_bytes(self) -> int:
        """Of its temporary files that no folder lists. Only Linux tells."""
        total = 0
        with suppress(OSError):
            for descriptor in Path(f"/proc/{self.pid}/fd").iterdir():
                status = descriptor.stat()
                total += status.st_size if status.st_nlink == 0 else 0
        return total

    def cpu_seconds(self) -> float:
        """So far, with those of the processes that it has started."""
        total = 0.0
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            total = sum(sum(each.cpu_times()[:4]) for each in (process, *process.children(recursive=True)))
        return total

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()


class Pool:
    """Warm workers for a process's threads. It grows with the demand, so no call waits for another's end."""

    def __init__(
        self, most_idle: int, most_idle_bytes: int, preparations: Sequence[Call] = (), patience: float = 0.25
    ) -> None:
        """Starting a worker costs more than most calls, so a caller first waits `patience` seconds for a busy one."""
        self.preparations = preparations
        self._patience = patience
        self._most_idle = most_idle
        self._most_idle_bytes = most_idle_bytes
        self._idle: list[Worker] = []
        self._busy: set[Worker] = set()
        self._changed = threading.Condition()
        os.register_at_fork(after_in_child=self._forget)
        atexit.register(self.close)

    def warm_up(self, call: Call, *, even_if_busy: bool = False) -> None:
        """Has the next worker prepared with this call, and returns at once."""
        with self._changed:
            if not self._idle and (even_if_busy or not self._busy):
                self._idle.append(Worker(self.preparations))
            for worker in self._idle[-1:]:
                worker.prepare(call)

    def keep(self, count: int) -> None:
        """Starts or ends idle workers until there are this many in all."""
        with self._changed:
            self._most_idle = count
            self._idle = [worker for worker in self._idle if worker.is_alive()]
            # The warm ones stay at the end, from which workers are taken.
            while len(self._idle) + len(self._busy) < count:
                self._idle.insert(0, Worker(self.preparations))
            while self._idle and len(self._idle) + len(self._busy) > count:
                self._idle.pop(0).kill()

    @contextmanager
    def worker(self) -> Iterator[Worker]:
        worker = self._take()
        try:
            yield worker
        finally:
            self._give_back(worker)

    def close(self) -> None:
        """Ends the idle workers. The pool can still be used."""
        with self._changed:
            idle, self._idle = self._idle, []
        for worker in idle:
            worker.kill()

    def _take(self) -> Worker:
        with self._changed:
            self._changed.wait_for(lambda: self._idle or not self._busy, self._patience)
            self._idle = [worker for worker in self._idle if worker.is_alive()]
            worker = self._idle.pop() if self._idle else Worker(self.preparations)
            self._busy.add(worker)
            return worker

    def _give_back(self, worker: Worker) -> None:
        # Allocators keep much of what a large call has freed.
        reusable = worker.is_alive() and worker.held_bytes() <= self._most_idle_bytes
        with self._changed:
            self._busy.discard(worker)
            self._changed.notify()
            if reusable and len(self._idle) < self._most_idle:
                self._idle.append(worker)
                return
        worker.kill()

    def _forget(self) -> None:
        """In a forked child, the workers are still the parent's."""
        for worker in self._idle:
            # Finds that it is no child of ours, so that dropping it raises no warning.
            worker.is_alive()
        self._idle, self._busy, self._changed = [], set(), threading.Condition()


def serve(descriptor: int, parent: int) -> None:
    """A worker's life."""
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    with suppress(EOFError, ConnectionError):
        while True:
            function, arguments, wants_answer = connection.recv()
            answer = _answer(function, arguments)
            if wants_answer:
                # Protocol 5 copies Arrow's buffers once less.
                connection.send_bytes(pickle.dumps(answer, 5))
    os._exit(0)


def _answer(function: str, arguments: tuple[object, ...]) -> tuple[Nl2sqlError | None, object]:
    try:
        return None, resolve_name(function)(*arguments)
    except Nl2sqlError as error:
        return error, None
    except BaseException as error:
        # Without its message, which can quote a row.
        place = traceback.extract_tb(error.__traceback__)[-1]
        return WorkerFailed(f"{type(error).__name__} was raised in {place.name}, line {place.lineno}"), None


def _exit_with(parent: int) -> None:
    # A closed pipe would not tell, as a forked copy of the parent can hold it open.
    while os.getppid() == parent:
        time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)
