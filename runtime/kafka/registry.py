"""A Confluent Schema Registry. With one, a record begins with its framing in place of Avro's single-object header."""

import base64
import json
from functools import lru_cache
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import Request, urlopen

from turnlog.runtime.settings import Settings
from turnlog.schemas import InvalidEventError, TurnlogError
from turnlog.schemas.avro import codec

_TIMEOUT_S = 5
_FRAMING_BYTES = 5


class RegistryUnavailableError(TurnlogError):
    pass


class Framing:
    """How records are spelled in Kafka. Without a Schema Registry, they stay as the codecs write them."""

    def framed(self, topic: str, record: bytes) -> bytes:
        """Return what to send to the topic for a record in the single-object encoding."""
        return record

    def unframed(self, record: bytes) -> bytes:
        """Return a record from Kafka in the single-object encoding, which is what the codecs read."""
        return record


class Registry(Framing):
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        credentials, _, host = parts.netloc.rpartition("@")
        self._url = parts._replace(netloc=host).geturl().rstrip("/")
        self._headers = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
        if credentials:
            self._headers["Authorization"] = f"Basic {base64.b64encode(unquote(credentials).encode()).decode()}"
        self._framings: dict[tuple[str, bytes], bytes] = {}
        self.header_of = lru_cache(maxsize=1024)(self._header_of)

    def framed(self, topic: str, record: bytes) -> bytes:
        """Each topic's schema is registered when it is first written."""
        if not record[0]:  # another client's, on its way to the right partition
            return record
        if (key := (topic, record[: codec.HEADER_BYTES])) not in self._framings:
            schema = {"schema": json.dumps(codec.schema_with_header(key[1]))}
            found = self._call(f"subjects/{quote(topic)}-value/versions", json.dumps(schema).encode())
            self._framings[key] = b"\0" + int(found["id"]).to_bytes(4)
        return self._framings[key] + record[codec.HEADER_BYTES :]

    def unframed(self, record: bytes) -> bytes:
        """Raises InvalidEventError if the registry has no Avro schema with the record's id."""
        if len(record) < _FRAMING_BYTES or record[0]:
            return record
        framing = record[:_FRAMING_BYTES]
        header = self.header_of(framing)
        if header is None:
            raise InvalidEventError(f"the registry has no Avro schema {int.from_bytes(framing)}", "unknown_schema")
        return header + record[_FRAMING_BYTES:]

    def _header_of(self, framing: bytes) -> bytes | None:
        """The single-object header of the schema with this id, if there is one."""
        found = self._call(f"schemas/ids/{number}") if (number := int.from_bytes(framing[1:])) < 2**31 else None
        return codec.header_of_schema(found["schema"]) if found and found.get("schemaType", "AVRO") == "AVRO" else None

    def _call(self, path: str, body: bytes | None = None) -> Any:
        try:
            with urlopen(Request(f"{self._url}/{path}", body, self._headers), timeout=_TIMEOUT_S) as response:
                return json.load(response)
        except (OSError, ValueError) as error:
            # 40403 is the registry's own "no such schema". Any other 404 is a wrong address.
            if isinstance(error, HTTPError) and error.code == 404 and b"40403" in error.read():
                return None
            raise RegistryUnavailableError(f"the Schema Registry: {error}") from None


@lru_cache
def _registry_at(url: str) -> Registry:
    return Registry(url)


def framing_of(settings: Settings) -> Framing:
    return _registry_at(settings.schema_registry_url) if settings.schema_registry_url else Framing()
