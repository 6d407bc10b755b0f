"""Which tenant a token selects."""

import hashlib

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.project.folder import Project
from nl2sql_assets.service.auth.signed import secret_of


class Tokens:
    """A tenant whose token is unset, empty or shared is locked out and listed in `problems`; the others work."""

    def __init__(self, project: Project) -> None:
        # A blank `token:` counts, so that a slip cannot open the service to callers with no token.
        holders = [name for name, tenant in project.config.tenants.items() if "token" in tenant.model_fields_set]
        self.required = bool(holders) or project.config.auth is not None
        self.problems: list[ConfigError] = []
        owners: dict[bytes, list[str]] = {}
        for tenant_id in (name for name in holders if name not in project.faulty_tenants):
            try:
                for digest in set(map(_digest, _tokens(project, tenant_id))):
                    owners.setdefault(digest, []).append(tenant_id)
            except ConfigError as problem:
                self.problems.append(problem)
        if project.config.auth and project.config.auth.secret is not None:
            try:
                secret_of(project)
            except ConfigError as problem:
                self.problems.append(problem)
        self.problems += [
            project.document.error(
                ("tenants", other, "token"), f"tenant '{first}' has the same token. Give each tenant its own."
            )
            for first, *others in owners.values()
            for other in others
        ]
        self.owners = {digest: names[0] for digest, names in owners.items() if len(names) == 1}

    def tenant_of(self, token: bytes) -> str | None:
        # By digest, so that timing tells nothing about any token.
        return self.owners.get(_digest(token))


def overridden_tokens(project: Project) -> list[str]:
    """A sentence for each token in .env that is not in force. Whoever changes it there thinks the old one is gone."""
    return [
        f"The token of tenant '{tenant_id}' in .env is not used, as {name} is set in the environment. "
        "To use it, unset that variable and restart."
        for tenant_id, tenant in project.config.tenants.items()
        for name in project.environment.overridden(str(tenant.token))
    ]


def check_tokens(project: Project) -> None:
    if problems := Tokens(project).problems:
        raise problems[0]


def _tokens(project: Project, tenant_id: str) -> list[bytes]:
    at, given = ("tenants", tenant_id, "token"), project.config.tenants[tenant_id].token or ""
    written: list[str] = [
        project.environment.resolve(each, at) for each in ([given] if isinstance(given, str) else given)
    ]
    if not all(map(str.strip, written)):
        raise project.document.error(at, "the token is empty. Set a long random one, or remove the key.")
    return [each.encode(errors="surrogateescape") for each in written]


def _digest(token: bytes) -> bytes:
    # HTTP drops the blanks around a header's value.
    return hashlib.sha256(token.strip()).digest()
