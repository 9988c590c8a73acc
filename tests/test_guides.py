"""Follows each guide as a reader would: saves its files, runs its commands in a shell, and checks the output.

A `python` or `toml` block is a file, named in its first line. A `text` block holds lines that the `sh` block
before it prints, in order. There `...` stands for anything, and a number with decimals for one near it.
"""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from deploy.processes import free_ports

GUIDES = sorted((Path(__file__).parent.parent / "docs" / "guides").glob("*.md"))
PATIENCE = 900  # seconds; the first run of a command compiles
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PORT = re.compile(r"\b(8000|9000)\b")
DECIMAL = r"[-+]?\d+\.\d+"
END_OF_STEP = "end of the step"


def shows(shown, printed):
    pieces = re.split(rf"(\.\.\.|{DECIMAL}|\s+)", shown.strip())
    numbers = [float(piece) for piece in pieces if re.fullmatch(DECIMAL, piece)]
    found = re.fullmatch("".join(map(pattern_of, pieces)), printed.strip())
    return bool(found) and list(map(float, found.groups())) == pytest.approx(numbers, rel=0.1, abs=0.1)


def pattern_of(piece):
    if re.fullmatch(DECIMAL, piece):
        return f"({DECIMAL})"
    return ".*?" if piece == "..." else r"\s+" if piece.isspace() else re.escape(piece)


def with_free_ports(text):
    ports = dict(zip(("8000", "9000"), free_ports(2), strict=True))
    return PORT.sub(lambda port: str(ports[port[0]]), text)


def run_in_one_shell(commands, folder):
    """What each command prints. One that fails ends the shell, and all that the shell started."""
    script = f"printf '\\n{END_OF_STEP}\\n'\n".join([*commands, "wait"])
    variables = {name: value for name, value in os.environ.items() if not name.startswith("OGIVE_")}
    variables |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "no_proxy": "*"}
    with (log := folder / "terminal.log").open("wb") as output:
        shell = subprocess.Popen(
            ["bash", "-ec", script],
            cwd=folder,
            env=variables | {"COLUMNS": "80"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        with suppress(subprocess.TimeoutExpired):
            shell.wait(PATIENCE)
        assert shell.returncode == 0, log.read_text("utf-8")
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    return log.read_text("utf-8").split(END_OF_STEP)


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_runs_as_written(guide, tmp_path):
    commands, outputs = [], {}
    for kind, text in BLOCK.findall(with_free_ports(guide.read_text("utf-8"))):
        if kind == "sh":
            commands.append(text)
        elif kind == "text":
            outputs[len(commands) - 1] = text
        else:
            (tmp_path / re.match(r"# (\S+)\n", text)[1]).write_text(text, "utf-8")
    assert outputs

    printed = run_in_one_shell(commands, tmp_path)
    for step, output in outputs.items():
        lines = iter(printed[step].splitlines())
        for shown in filter(lambda line: line not in ("", "..."), output.splitlines()):
            assert any(shows(shown, line) for line in lines), f"{shown}\nis not in:\n{printed[step]}"


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guides_links_lead_somewhere(guide):
    for page, heading in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", guide.read_text("utf-8")):
        headings = re.findall(r"^#+ (.*)", (guide.parent / page).read_text("utf-8"), re.MULTILINE)
        assert not heading or heading in [
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
        ]


@pytest.mark.parametrize(
    ("printed", "is_shown"),
    [
        ("m fell  by -2.1 on 3 items, in code", True),
        ("m fell by +2.0 on 3 items, in code", False),
        ("m fell by -2.5 on 3 items, in code", False),
        ("m fell by -2.0 on 4 items, in code", False),
        ("m rose by -2.0 on 3 items, in code", False),
    ],
)
def test_only_decimals_may_differ_and_only_a_little(printed, is_shown):
    assert shows("m fell by -2.0 on 3 items, ...", printed) == is_shown
