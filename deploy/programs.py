"""Finds the programs that the stack needs, and installs those that are missing.

`python -m deploy.programs` installs all of them at once.
"""

import fcntl
import os
import shutil
import subprocess
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

STACK = Path(__file__).resolve().parent.parent / ".stack"
KAFKA_POM = Path(__file__).with_name("kafka") / "pom.xml"
TYPESCRIPT_TOOLS = Path(__file__).with_name("typescript")


class Package(NamedTuple):
    conda_forge: str | None
    debian: str
    prefer_debian: bool = False


# Debian's Java trusts the certificates that the machine does, which Maven needs behind a proxy.
PACKAGES = {
    "chromium": Package(None, "chromium"),
    "java": Package("openjdk>=17", "default-jre-headless", prefer_debian=True),
    "mvn": Package("maven", "maven", prefer_debian=True),
    "npm": Package("nodejs>=20", "npm"),
    "openssl": Package("openssl>=3", "openssl"),
    "prometheus": Package("prometheus", "prometheus"),
    "prometheus-alertmanager": Package(None, "prometheus-alertmanager"),
    "promtool": Package(None, "prometheus"),
    "redis-server": Package("redis-server>=8", "redis-server"),
}


class InstallError(RuntimeError):
    pass


def program(name: str) -> str:
    """The path of a program: from PATH, or else installed from conda-forge or Debian's packages."""
    if found := _find(name):
        return found
    faults = []
    installers = [_install_from_conda_forge, _install_from_debian]
    with _installing():
        for install in reversed(installers) if PACKAGES[name].prefer_debian else installers:
            try:
                if not _find(name):  # another process may have installed it while this one waited
                    install(name)
            except InstallError as fault:
                faults.append(str(fault))
    if found := _find(name):
        return found
    raise InstallError(
        "\n".join([f"`{name}` could not be installed. Install it and put it on PATH.", *faults])
    )


def kafka_jars() -> Path:
    """The folder of the broker's jars, which Maven fetches once for each version of the POM."""
    jars = STACK / f"kafka-{zlib.crc32(KAFKA_POM.read_bytes()):08x}"
    if not jars.exists():
        maven, java = program("mvn"), Path(program("java"))
        with _installing():
            if not jars.exists():
                partial = jars.with_suffix(".partial")
                goal = ["dependency:copy-dependencies", f"-DoutputDirectory={partial}"]
                path = os.pathsep.join([str(java.parent), os.environ.get("PATH", "")])
                _run(
                    "Kafka with Maven", [maven, "--batch-mode", "-q", "-f", str(KAFKA_POM), *goal], PATH=path
                )
                partial.rename(jars)
    return jars


def typescript_tools() -> Path:
    """A folder whose `node_modules` has the compiler and a generator of clients, at the locked versions."""
    manifests = [TYPESCRIPT_TOOLS / "package.json", TYPESCRIPT_TOOLS / "package-lock.json"]
    tools = STACK / f"typescript-{zlib.crc32(b''.join(file.read_bytes() for file in manifests)):08x}"
    if not tools.exists():
        npm = program("npm")
        with _installing():
            if not tools.exists():
                partial = tools.resolve().with_suffix(".partial")  # npm is misled by a linked folder
                partial.mkdir(exist_ok=True)
                for file in manifests:
                    shutil.copy(file, partial)
                install = [npm, "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", str(partial)]
                _run("TypeScript with npm", install, PATH=path_with_node())
                partial.rename(tools)
    return tools


def path_with_node() -> str:
    """A value for PATH on which npm's programs find Node, which is installed beside npm."""
    return os.pathsep.join([str(Path(program("npm")).parent), os.environ.get("PATH", "")])


def _find(name: str) -> str | None:
    own_name = name.removeprefix("prometheus-")  # only Debian calls Alertmanager so
    return shutil.which(name) or shutil.which(own_name) or shutil.which(name, path=STACK / name / "bin")


@contextmanager
def _installing() -> Iterator[None]:
    STACK.mkdir(exist_ok=True)
    with (STACK / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _install_from_conda_forge(name: str) -> None:
    if (package := PACKAGES[name].conda_forge) is None:
        return
    create = ["micromamba", "create", "--yes", "--quiet", "--prefix", str(STACK / name)]
    channel = ["--override-channels", "--channel", "conda-forge"]
    _run(f"{name} from conda-forge", [*create, *channel, package])


def _install_from_debian(name: str) -> None:
    needs_sudo = os.geteuid() != 0 and shutil.which("apt-get")
    apt = ["sudo", "apt-get", "--yes"] if needs_sudo else ["apt-get", "--yes"]
    install = ["install", "--no-install-recommends", PACKAGES[name].debian]
    _run("the list of Debian's packages", [*apt, "update"])
    _run(f"{name} with apt-get", [*apt, *install], DEBIAN_FRONTEND="noninteractive")


def _run(what: str, command: list[str], **variables: str) -> None:
    if not shutil.which(command[0]):
        raise InstallError(f"Installing {what} needs `{command[0]}`, which is not on PATH.")
    print(f"Installing {what} ...", file=sys.stderr)
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        raise InstallError(f"Installing {what} failed:\n{(done.stdout + done.stderr)[-2000:]}")


def main() -> None:
    try:
        for name in (
            "promtool",
            *sorted(PACKAGES.keys() - {"mvn", "npm"}),
        ):  # promtool brings Prometheus along
            program(name)
        kafka_jars()
        typescript_tools()
    except InstallError as fault:
        sys.exit(f"error: {fault}")


if __name__ == "__main__":
    main()
