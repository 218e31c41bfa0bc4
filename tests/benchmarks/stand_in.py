"""A worker that measures nothing, and behaves as its model's name says."""

import os
import time

from benchmarks.side_by_side.cases import Result


def serve(case, connection):
    if case.model == "crashes":
        os._exit(3)
    if case.model == "compiles for ever":
        time.sleep(600)
    compiled = time.time()
    connection.send(None)
    connection.recv()
    if case.model == "hangs":
        time.sleep(600)
    start = time.time()
    time.sleep(0.1)
    connection.send(Result(case, runtime=f"{compiled} {start} {time.time()}"))
    connection.send(None)
