"""Who asks, with all that follows from that."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from nl2sql_assets.project.config import Limits
from nl2sql_assets.project.parameters import decode_parameters, encode_parameters


@dataclass(frozen=True)
class Caller:
    """`Project.caller` makes one. It is stored with a request, so that all of its steps have the same."""

    tenant_id: str
    # The tenant's fixed parameters as they are written. References are filled in when they are used.
    parameters: Mapping[str, Any] = field(repr=False)
    # None where neither the project nor the tenant sets one.
    time_zone: str | None
    limits: Limits
    # Whether the tenant itself asks, over HTTP, MCP or `submit`, and not an operator for it.
    untrusted: bool

    @property
    def identity(self) -> tuple[str, ...]:
        return (self.tenant_id,)

    def encoded(self) -> str:
        return encode_parameters({**vars(self), "limits": self.limits.model_dump()})

    @classmethod
    def decoded(cls, text: str) -> Self:
        values = decode_parameters(text)
        return cls(limits=Limits(**values.pop("limits")), **values)
