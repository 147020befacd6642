"""The projector's login to Kafka. Faust connects through aiokafka, which does not read librdkafka's settings."""

import asyncio
import ssl
from typing import Any

from aiokafka.abc import AbstractTokenProvider
from aiokafka.helpers import create_ssl_context
from faust import SASLCredentials, SSLCredentials
from faust.auth import OAuthCredentials

from turnlog.runtime import Settings, SettingsError
from turnlog.runtime.kafka.tokens import TokenSource, function_source, oidc_source


class _TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """aiokafka asks this for a token, and then for its extensions, whenever it opens a connection."""

    def __init__(self, source: TokenSource) -> None:
        self._source = source
        self._extensions: dict[str, str] = {}

    async def token(self) -> str:
        token = await asyncio.to_thread(self._source.token)
        self._extensions = token.extensions
        return token.value

    def extensions(self) -> dict[str, str]:
        return self._extensions


def credentials(settings: Settings) -> SASLCredentials | OAuthCredentials | SSLCredentials | None:
    """Return the librdkafka security settings in Faust's terms, or None for a plain connection.

    It raises `SettingsError` for a SASL mechanism other than PLAIN, SCRAM and OAUTHBEARER, and for a client
    certificate that is not in PEM files.
    """
    given = {**settings.kafka_login(), **settings.kafka}
    protocol = str(given.get("security.protocol", "plaintext")).upper()
    context = _tls_context(given) if protocol.endswith("SSL") else None
    if not protocol.startswith("SASL"):
        return SSLCredentials(context) if context else None
    mechanism = given.get("sasl.mechanism") or given.get("sasl.mechanisms")
    if mechanism == "OAUTHBEARER":
        source = function_source(given) or oidc_source(given)
        return OAuthCredentials(oauth_cb=_TokenProvider(source), ssl_context=context)
    if mechanism not in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"):
        raise SettingsError(f"the projector supports SASL PLAIN, SCRAM and OAUTHBEARER, not {mechanism or 'GSSAPI'}")
    return SASLCredentials(
        username=given.get("sasl.username"),
        password=given.get("sasl.password"),
        ssl_context=context,
        mechanism=mechanism,
    )


def _tls_context(given: Any) -> ssl.SSLContext:
    has_unreadable_form = given.keys() & {"ssl.certificate.pem", "ssl.key.pem", "ssl.keystore.location"}
    if has_unreadable_form and not {"ssl.certificate.location", "ssl.key.location"} <= given.keys():
        raise SettingsError(
            "the projector takes its client certificate only from PEM files; "
            "set TURNLOG_KAFKA_SSL_CERTIFICATE_LOCATION and TURNLOG_KAFKA_SSL_KEY_LOCATION instead"
        )
    context: ssl.SSLContext = create_ssl_context(
        cafile=given.get("ssl.ca.location"),
        cadata=given.get("ssl.ca.pem"),
        certfile=given.get("ssl.certificate.location"),
        keyfile=given.get("ssl.key.location"),
        password=given.get("ssl.key.password"),
    )
    context.check_hostname = given.get("ssl.endpoint.identification.algorithm") != "none"
    return context
