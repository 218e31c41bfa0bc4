"""Compiles cases side by side, then times them one at a time while the others sleep."""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait

from benchmarks.side_by_side.cases import FORMS, Case, Result

Serve = Callable[[Case, Connection], None]
_LATE = "not compiled by the deadline"


class _Worker:
    def __init__(self, case: Case, serve: Serve) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.case, self.process = case, context.Process(target=serve, args=(case, theirs))
        self.process.start()
        theirs.close()

    def receive(self, patience_s: float) -> Result | None:
        try:
            if not self.connection.poll(patience_s):
                return Result(self.case, f"no answer within {patience_s:g} s")
            return self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join(5)
            return Result(self.case, f"its process ended with code {self.process.exitcode}")

    def turn(self, patience_s: float) -> Iterator[Result]:
        if self.process.is_alive():
            self.connection.send(None)
        while result := self.receive(patience_s):
            yield result
            if result.failure:
                break

    def stop(self) -> None:
        self.process.kill()
        self.process.join()


def measure(
    cases: list[Case], serve: Serve, jobs: int, deadline: float, patience_s: float
) -> Iterator[Result]:
    """At least one result for each case. `deadline`, on `time.monotonic`'s clock, is when compiling ends."""
    # Training takes longest to compile, and the forms that need no compiler soon free their places.
    queue = sorted(cases, key=lambda case: (case.task != "training", FORMS[case.form].compiled))
    compiling: list[_Worker] = []
    ready: list[_Worker] = []
    try:
        while (queue or compiling) and time.monotonic() < deadline:
            while queue and len(compiling) < jobs:
                compiling.append(_Worker(queue.pop(0), serve))
            answered = wait([worker.connection for worker in compiling], 0.5)
            for worker in [worker for worker in compiling if worker.connection in answered]:
                failed = worker.receive(0)
                compiling.remove(worker)
                if failed:
                    worker.stop()
                    yield failed
                else:
                    ready.append(worker)
        for worker in compiling:
            worker.stop()
        yield from (Result(case, _LATE) for case in [*(worker.case for worker in compiling), *queue])
        if compiling:
            time.sleep(2)  # For the compilers that they had started to notice and end.

        # Each process frees its memory as it ends. JAX's hold the most, and the largest cases need the most.
        for worker in sorted(ready, key=lambda worker: _hunger(worker.case)):
            yield from worker.turn(patience_s)
            worker.stop()
    finally:
        for worker in compiling + ready:
            worker.stop()


def _hunger(case: Case) -> tuple[bool, bool, int]:
    return not FORMS[case.form].ours, case.task == "training", case.batch * case.size[0] * case.size[1]
