"""Runs a server for the length of a `with` block."""

import atexit
import random
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path

LOOPBACK = "127.0.0.1"
START_SECONDS = 180
STOP_SECONDS = 20
_PORTS = range(12_000, 32_000)  # below those that the system gives to outgoing connections


class StartError(RuntimeError):
    pass


class Address(str):
    """Where a server listens. Its `process` is there to be frozen or killed."""

    process: subprocess.Popen[bytes]

    @classmethod
    def of(cls, text: str, process: subprocess.Popen[bytes]) -> "Address":
        address = cls(text)
        address.process = process
        return address


def free_ports(count: int) -> list[int]:
    """Ports that stay free until they are used, also while a server restarts.

    Each is reserved for the life of this process by holding the UDP port of the same number.
    """
    ports: list[int] = []
    while len(ports) < count:
        port, lock = random.SystemRandom().choice(_PORTS), socket.socket(type=socket.SOCK_DGRAM)
        try:
            lock.bind((LOOPBACK, port))
            ports.append(claim_port(port))
            atexit.register(lock.close)
        except (OSError, StartError):
            lock.close()
    return ports


def claim_port(port: int | None) -> int:
    """Checks that a port is free, lest another server's answer pass for this one's. None picks a free one."""
    if not port:
        return free_ports(1)[0]
    try:
        with socket.create_server((LOOPBACK, port)):
            return port
    except OSError as error:
        raise StartError(f"port {port} cannot be used: {error.strerror}") from None


def answers_ok(port: int, path: str) -> bool:
    connection = HTTPConnection(LOOPBACK, port, timeout=5)
    try:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()


def wait_until(is_done: Callable[[], bool], problem: str) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not is_done():
        if time.monotonic() > deadline:
            raise StartError(problem)
        time.sleep(0.05)


def wait_for_start(process: subprocess.Popen[bytes], log: Path, ready: Callable[[], bool]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not ready():
        if process.poll() is not None or time.monotonic() > deadline:
            raise StartError(f"{log.stem} did not start. {log} ends with:\n{ending_of(log)}")
        time.sleep(0.05)


def ending_of(log: Path) -> str:
    return log.read_text(errors="replace")[-3000:]


@contextmanager
def running(
    command: Sequence[str], log: Path, ready: Callable[[], bool], environment: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Starts a command, waits until it is `ready`, and stops it afterwards. Its output goes to `log`."""
    # In a session of its own the server misses Ctrl-C, so servers stop in the reverse of their starting
    # order. On Linux, `setpriv` still ends it if this process is killed.
    tether = ["setpriv", "--pdeathsig", "TERM"] if shutil.which("setpriv") else []
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("wb") as output:
        process = subprocess.Popen(
            [*tether, *command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            env=environment,
        )
    try:
        wait_for_start(process, log, ready)
        yield process
    finally:
        process.terminate()
        process.send_signal(signal.SIGCONT)  # in case it is frozen
        try:
            process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
