"""Who asks, with all that follows from that."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from nl2sql_assets.project.auth import User
from nl2sql_assets.project.config import Limits
from nl2sql_assets.project.parameters import decode_parameters, encode_parameters


@dataclass(frozen=True)
class Caller:
    """`Project.caller` makes one. It is stored with a request, so that all of its steps have the same."""

    tenant_id: str
    # The fixed parameters: the user's, and the tenant's as they are written. References are filled in when used.
    parameters: Mapping[str, Any] = field(repr=False)
    # None where neither the project, the tenant nor the token sets one.
    time_zone: str | None
    limits: Limits
    # Whether the tenant itself asks, over HTTP, MCP or `submit`, and not an operator for it.
    untrusted: bool
    # None for a tenant's static token, and for the operator.
    user: User | None = None

    @property
    def user_id(self) -> str | None:
        return self.user.id if self.user else None

    def encoded(self) -> str:
        user = self.user and {**vars(self.user), "roles": list(self.user.roles or ())}
        return encode_parameters({**vars(self), "limits": self.limits.model_dump(), "user": user})

    @classmethod
    def decoded(cls, text: str) -> Self:
        values = decode_parameters(text)
        user = values.pop("user", None)
        user = user and User(**user | {"roles": tuple(user["roles"])})
        return cls(limits=Limits(**values.pop("limits")), user=user, **values)
