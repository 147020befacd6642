"""What every route starts from: the server's parts, and the caller that the key names."""

from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Depends, HTTPException
from fastapi.security import HTTPBearer
from starlette.convertors import StringConvertor, register_url_convertor
from starlette.requests import HTTPConnection

from turnlog.operations.tenancy.keys import KeyScope
from turnlog.server.errors import not_found
from turnlog.server.hub import Hub
from turnlog.server.publisher import Publisher
from turnlog.server.tenancy import Tenant, Tenants

# What a request costs against the rate limit, in events, apart from those that it carries.
_REQUEST_COST = 10
MAX_SEQUENCE_NUMBER = 2**63 - 1


class _Escaped(StringConvertor):
    """Routes match the path as it was sent, so that an id may hold an escaped slash."""

    def convert(self, value: str) -> str:
        return unquote(value, errors="surrogateescape")


register_url_convertor("id", _Escaped())


@dataclass(frozen=True)
class Parts:
    tenants: Tenants
    publisher: Publisher
    hub: Hub


@dataclass(frozen=True)
class Caller:
    parts: Parts
    tenant: Tenant
    key: str
    key_id: str

    async def is_still_allowed(self) -> bool:
        return await self.parts.tenants.grant_of(self.key) is not None

    def require_chat(self, chat_id: str) -> int:
        """Its last sequence number."""
        if not (last := self.tenant.log.last_sequence_number(chat_id)):
            raise not_found(f"chat {chat_id!r}")
        return last


class _Key(HTTPBearer):
    def __init__(self, scope: KeyScope) -> None:
        super().__init__(scheme_name="key", description="From `turnlog keys create`.", auto_error=False)
        self._scope: KeyScope = scope

    async def __call__(self, request: HTTPConnection) -> Any:
        parts: Parts = request.state.parts
        given = await super().__call__(request)
        if not given or not (grant := await parts.tenants.grant_of(given.credentials)):
            reason = "the key is unknown or revoked" if given else "send a key as `Authorization: Bearer KEY`"
            raise HTTPException(401, reason, {"WWW-Authenticate": "Bearer"})
        if not grant.allows(self._scope):
            raise HTTPException(403, f"this needs a key with the scope {self._scope!r}")
        tenant = parts.tenants.tenant_of(grant)
        tenant.allowance.admit()
        tenant.allowance.spend(_REQUEST_COST)
        return Caller(parts, tenant, given.credentials, grant.key_id)


CanWrite = Annotated[Caller, Depends(_Key("write"))]
CanRead = Annotated[Caller, Depends(_Key("read"))]
CanAdminister = Annotated[Caller, Depends(_Key("admin"))]
