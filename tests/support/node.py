"""The programs in tests/node."""

from pathlib import Path

from tests.support.servers import NotInstalled, Server, find_program

_FOLDER = Path(__file__).parents[1] / "node"


def node_command(script):
    if not (_FOLDER / "node_modules").exists():
        raise NotInstalled("The tests' npm packages are not installed: npm install --prefix tests/node")
    return [find_program("node", "apt-get install nodejs npm"), str(_FOLDER / script)]


class OpenIdProvider(Server):
    @property
    def issuer(self):
        return f"http://127.0.0.1:{self.port}"

    def command(self):
        return [*node_command("provider.js"), str(self.port)]
