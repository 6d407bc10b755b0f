"""A real run that is killed at its manifest."""

import subprocess
import sys

_KILLED = """
import os, signal, sys
from nl2sql_assets import ArtifactStore, Engine

write_manifest = ArtifactStore.write_manifest

def die(*arguments):
    if sys.argv[3] == "after":
        write_manifest(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)

ArtifactStore.write_manifest = die
Engine.load(sys.argv[1]).run("p", tenant="acme", request_id=sys.argv[2])
"""


def run_killed(folder, request_id, when):
    """Plan `p` for acme. `when` is "before" or "after" the manifest is written."""
    return subprocess.run([sys.executable, "-c", _KILLED, folder, request_id, when], check=False, timeout=120)
