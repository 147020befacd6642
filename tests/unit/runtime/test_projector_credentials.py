import pytest
from faust.transport.drivers.aiokafka import credentials_to_aiokafka_auth

from turnlog.processors.projector.credentials import credentials
from turnlog.runtime import Settings, SettingsError

SCRAM = {"sasl.mechanism": "SCRAM-SHA-512", "sasl.username": "u", "sasl.password": "p"}


def for_aiokafka(**kafka):
    return credentials_to_aiokafka_auth(credentials(Settings(kafka=kafka)))


@pytest.mark.parametrize("protocol", ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"])
def test_the_protocol_reaches_faust(protocol):
    auth = for_aiokafka(**SCRAM, **{"security.protocol": protocol.lower()})
    assert auth["security_protocol"] == protocol
    assert bool(auth.get("ssl_context") and auth["ssl_context"].check_hostname) == protocol.endswith("SSL")
    if protocol.startswith("SASL"):
        assert (auth["sasl_mechanism"], auth["sasl_plain_username"], auth["sasl_plain_password"]) == tuple(
            SCRAM.values()
        )


@pytest.mark.parametrize(("mechanism", "cause"), [("GSSAPI", "not GSSAPI"), ("OAUTHBEARER", "TURNLOG_KAFKA_OAUTH_CB")])
def test_a_login_that_it_cannot_make_is_named(mechanism, cause):
    with pytest.raises(SettingsError, match=cause):
        for_aiokafka(**{"security.protocol": "SASL_SSL", "sasl.mechanism": mechanism})


@pytest.mark.parametrize("name", ["ssl.certificate.pem", "ssl.key.pem", "ssl.keystore.location"])
def test_a_client_certificate_that_it_would_not_present_is_refused(name):
    with pytest.raises(SettingsError, match="SSL_CERTIFICATE_LOCATION"):
        for_aiokafka(**{"security.protocol": "SSL", name: "x"})
