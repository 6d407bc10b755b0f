"""Measuring whole processes, and printing the figures."""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

# The commit of 0.2.0.
RELEASE = "bffd3d6"
ROOT = Path(__file__).parents[1]
WORK = ROOT / ".bench"
PEERS = WORK / "peers" / "bin"
PEER_SCRIPTS = ROOT / "benchmarks" / "peer_scripts"
_QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DAGSTER_DISABLE_TELEMETRY": "1",
    "RUNTIME__DLTHUB_TELEMETRY": "false",
    "ANONYMIZED_TELEMETRY": "false",
    "PYTHONDONTWRITEBYTECODE": "",
}


@dataclass(frozen=True)
class Measurement:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    stdout: str


def measure(*command: object, cwd: Path | None = None, env: dict[str, str] | None = None) -> Measurement:
    """Wall time, CPU time and peak resident memory of one command, which must succeed."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdout=out, stderr=err, cwd=cwd, env={**os.environ, **_QUIET, **(env or {})}
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        if process.returncode:
            raise RuntimeError(f"{command[0]} failed: {err.read()[-2000:]}")
        return Measurement(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, out.read())


def family_cpu_seconds(pid: int) -> float:
    """So far, of a running process and all its descendants, ended or not."""
    root = psutil.Process(pid)
    seconds = 0.0
    for member in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(member.cpu_times()[:4])
    return seconds


def released_source() -> Path:
    folder = WORK / RELEASE
    if not folder.exists():
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True).stdout
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        # Only the release needs these.
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", str(folder)]
        subprocess.run([*install, "leather<0.5", "fastexcel"], check=True)
    return folder


def print_table(title: str, header: list[str], rows: list[list[object]]) -> None:
    """As Markdown, ready for the manual."""
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row) + " |")
