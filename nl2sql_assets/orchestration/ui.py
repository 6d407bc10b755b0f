"""Dagster's UI and daemon with the results service beside them, started and stopped together."""

import glob
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from nl2sql_assets.errors import ConfigError, Nl2sqlError
from nl2sql_assets.orchestration.defs.links import last_service_url, remember_service_url
from nl2sql_assets.orchestration.defs.names import LOCATION_NAME, Names
from nl2sql_assets.orchestration.defs.storage import home_of
from nl2sql_assets.orchestration.home import instance_environment, open_instance
from nl2sql_assets.orchestration.versions import is_tested
from nl2sql_assets.project.document import dump_yaml
from nl2sql_assets.runtime.executors import check_execution
from nl2sql_assets.storage.workspace import Workspace

_HOST = "127.0.0.1"
_STOP_SECONDS = 20


def run_ui(workspace: Workspace, port: int, service_port: int, tell: Callable[[str], None]) -> None:
    """Returns after an interrupt, and raises if either server ends by itself."""
    project, home = workspace.project, home_of(workspace.project)
    check_execution(workspace)
    for option, number in (("--port", port), ("--service-port", service_port)):
        if _is_listening(number) or port == service_port:
            raise ConfigError(f"Port {number} is in use. Choose another with {option}.")
    address = project.config.results.service_url or f"http://{_HOST}:{service_port}"
    with open_instance(project) as instance:
        Names(project.config.name).register_tenants(instance, project.tenant_ids)
        if address != last_service_url(project) and is_tested():
            from nl2sql_assets.orchestration.embedded.asset_status import move_links

            move_links(instance, last_service_url(project), address)
    remember_service_url(project, address)
    module = {
        "module_name": "nl2sql_assets.definitions",
        "location_name": LOCATION_NAME,
        "working_directory": str(home),
    }
    (home / "workspace.yaml").write_text(dump_yaml({"load_from": [{"python_module": module}]}), "utf-8")
    environment = {**os.environ, **instance_environment(project), "NL2SQL_PROJECT": str(project.folder)}
    # Dagster recommends its separate dg tool on every start.
    environment.setdefault("PYTHONWARNINGS", "ignore:Function `dev_command`")
    commands = {
        "Dagster": ["dagster", "dev", "--host", _HOST, "--port", str(port), "--log-level", "warning"],
        "The results service": ["nl2sql_assets", "serve", "--host", _HOST, "--port", str(service_port)],
    }
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        environment["DAGSTER_HOME"] = str(stack.enter_context(_without_wildcards(home)))
        servers = {
            name: stack.enter_context(_running([sys.executable, "-m", *command], environment, str(home)))
            for name, command in commands.items()
        }
        announced = False
        while True:
            for name, server in servers.items():
                if server.poll() is not None:
                    raise Nl2sqlError(f"{name} stopped with status {server.returncode}. See its messages above.")
            if not announced and _is_listening(port) and _is_listening(service_port):
                tell(f"Dagster: http://{_HOST}:{port}\nResults: http://{_HOST}:{service_port}\nCtrl-C stops both.")
                announced = True
            time.sleep(0.2)


@contextmanager
def _without_wildcards(home: Path) -> Iterator[Path]:
    """Another name for the folder, if Dagster would take its own for a glob pattern and miss dagster.yaml."""
    if glob.escape(str(home)) == str(home):
        yield home
        return
    with tempfile.TemporaryDirectory(prefix="nl2sql-") as folder:
        link = Path(folder, "dagster")
        link.symlink_to(home)
        yield link


@contextmanager
def _running(command: list[str], environment: dict[str, str], folder: str) -> Iterator[subprocess.Popen[bytes]]:
    # In our process group, so that whoever ends the group ends them all.
    server = subprocess.Popen(command, env=environment, cwd=folder, stdin=subprocess.DEVNULL, stdout=sys.stderr)
    try:
        yield server
    finally:
        family = []
        with suppress(psutil.NoSuchProcess):
            family = psutil.Process(server.pid).children(recursive=True)
        server.send_signal(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            server.wait(_STOP_SECONDS)
        server.kill()
        for straggler in family:
            with suppress(psutil.NoSuchProcess):
                straggler.kill()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0
