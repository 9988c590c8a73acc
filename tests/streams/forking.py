"""Forks processes from one that has loaded the service, which saves each some seconds of imports."""

import multiprocessing
import os
import sys
from contextlib import chdir
from multiprocessing import forkserver
from pathlib import Path

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.streams.preloaded"])


class Forked:
    """Runs `main(*arguments)` with these variables and its output in `log`. It is handled like a `Popen`."""

    def __init__(self, main, arguments, variables, log):
        log.touch()
        with chdir(Path(__file__).parents[2]):  # only from here does it find what to preload
            forkserver.ensure_running()
        self._process = _context.Process(target=_run, args=(main, arguments, variables, log))
        self._process.start()

    @property
    def pid(self):
        return self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        assert self.poll() is not None, "the process did not end in time"
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self._process.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


def _run(main, arguments, variables, log):
    os.setsid()  # as for every server, so that it misses Ctrl-C and has its own share of the cores
    os.environ.clear()
    os.environ.update(variables)
    with log.open("ab") as output:
        for stream in sys.stdout, sys.stderr:
            os.dup2(output.fileno(), stream.fileno())
    main(*arguments)
