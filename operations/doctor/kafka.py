"""The checks of Kafka: the connection, the login's rights, each topic's settings, and the Schema Registry."""

from collections.abc import Iterable, Iterator, Mapping

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AclOperation

from turnlog.operations.doctor.findings import Remark, problems_or
from turnlog.operations.doctor.needs import Needs
from turnlog.projections import BUILT_IN
from turnlog.runtime import Settings, kafka
from turnlog.runtime.kafka.registry import framing_of
from turnlog.runtime.kafka.topic_checks import topic_remarks
from turnlog.runtime.postgres.connections import Database
from turnlog.runtime.postgres.tables.offsets import recorded_topics
from turnlog.runtime.topic_setup import LOG_POLICY, STATE_POLICY, replacement_problem, state_topics
from turnlog.runtime.workarounds.kafka.librdkafka_describe_group_crash import list_all_groups
from turnlog.runtime.worker.groups import group_of
from turnlog.schemas import TurnlogError
from turnlog.schemas.avro.codec import EVENTS


def check_kafka(settings: Settings, needs: Needs, database: Database | None) -> Iterator[Remark]:
    """Check the topics and the login. With a `database`, check too that the topics are those it was set up with."""
    client, brokers = _connect(settings)
    yield "ok", f"connected to {settings.kafka_address()} (brokers: {brokers})"

    known = {name for (name,) in database.fetch("SELECT name FROM turnlog_topics")} if database else set()
    if known and settings.events_topic not in known:
        events_topic = min(name for name in known if name.endswith(".events"))
        raise TurnlogError(f"this database belongs to the topic {events_topic}; check TURNLOG_TOPIC_PREFIX")
    names = [*settings.log_topics, *state_topics(settings, sorted(_projection_names(database)))]
    topics = _describe(client, settings, names)
    if missing := [name for name in names if name not in topics and name not in known]:
        yield "problem", f"topics are missing ({', '.join(missing)}); run `turnlog migrate`"
    recorded = recorded_topics(database.connection, known.intersection(names)) if database and known else {}
    for name, topic in recorded.items():
        if problem := replacement_problem(topic, topics.get(name)):
            yield "problem", problem
    if unrecorded := [name for name in topics if database and name not in known]:
        yield "problem", f"the database does not know the topics {', '.join(unrecorded)}; run `turnlog migrate`"
    if settings.events_topic not in topics:
        return

    allowed = _allowed_on_topics(client, topics)
    lacking = [*_lacking_on_topics(settings, needs.topics, allowed), *_lacking_on_groups(client, settings, needs)]
    yield from problems_or((f"the login needs an ACL for {each}" for each in lacking), "the login has its rights")
    readable = [topics[name] for name, operations in allowed.items() if "DESCRIBE_CONFIGS" in operations]
    partitions = (recorded or topics)[settings.events_topic].partitions
    yield from _check_settings(client, settings, readable, partitions)


def check_registry(settings: Settings) -> Iterator[Remark]:
    """Check that the Schema Registry takes the events' schema, as it must for a writer, and gives it back."""
    framing = framing_of(settings)
    framing.unframed(framing.framed(settings.events_topic, EVENTS.header))
    yield "ok", "it has the events' schema"


def _connect(settings: Settings) -> tuple[kafka.Admin, int]:
    """Return a client and the number of brokers. Only the client's callback learns why a connection has failed."""
    errors: list[KafkaError] = []
    client = kafka.admin(settings, {"error_cb": errors.append})
    try:
        return client, len(client.list_topics(timeout=kafka.TIMEOUT_S).brokers)
    except KafkaException as error:
        client.poll(0)
        causes = [each for each in errors if each.code() != KafkaError._ALL_BROKERS_DOWN] or [error.args[0]]
    if refusals := [each for each in causes if each.code() == KafkaError._AUTHENTICATION]:
        raise TurnlogError(f"the login was refused ({refusals[-1].str()}); check the TURNLOG_KAFKA_SASL_… settings")
    raise TurnlogError(
        f"no broker answers at {settings.kafka_address()} ({causes[-1].str()}); start Kafka, "
        "or check TURNLOG_BOOTSTRAP_SERVERS, TURNLOG_KAFKA_SECURITY_PROTOCOL and the TURNLOG_KAFKA_SSL_… settings"
    )


def _describe(client: kafka.Admin, settings: Settings, names: list[str]) -> dict[str, kafka.Topic]:
    try:
        return kafka.describe_topics(client, names)
    except KafkaException as error:
        if error.args[0].code() != KafkaError.TOPIC_AUTHORIZATION_FAILED:
            raise
    raise TurnlogError(f"the login needs an ACL for DESCRIBE on the topics that start with {settings.topic_prefix}.")


def _projection_names(database: Database | None) -> set[str]:
    live = database.fetch("SELECT name FROM turnlog_projections") if database else []
    return {projection.name for projection in BUILT_IN} | {name for (name,) in live}


def _check_settings(
    client: kafka.Admin, settings: Settings, topics: list[kafka.Topic], partitions: int
) -> Iterator[Remark]:
    remarks: list[Remark] = []
    for topic in topics:
        policy = LOG_POLICY if topic.name in settings.log_topics else STATE_POLICY
        for remark in topic_remarks(client, topic, partitions, policy):
            remarks.append(("problem" if remark.is_fatal else "warning", remark.message))
    if topics and not remarks:
        yield "ok", f"the settings of {len(topics)} topics keep the guarantees"
    yield from remarks


def _names_of(operations: Iterable[AclOperation] | None) -> set[str]:
    """A broker that does not tell which operations it allows is taken to allow all."""
    return {operation.name for operation in (AclOperation if operations is None else operations)}


def _allowed_on_topics(client: kafka.Admin, names: Iterable[str]) -> dict[str, set[str]]:
    futures = client.describe_topics(
        TopicCollection(list(names)), include_authorized_operations=True, request_timeout=kafka.TIMEOUT_S
    )
    return {name: _names_of(future.result().authorized_operations) for name, future in futures.items()}


def _lacking_on_topics(settings: Settings, wanted: Mapping[str, str], allowed: dict[str, set[str]]) -> Iterator[str]:
    for start, operations in wanted.items():
        names = [name for name in allowed if name.startswith(f"{settings.topic_prefix}.{start}")]
        for operation in operations.split():
            if refused := [name for name in names if operation not in allowed[name]]:
                yield f"{operation} on {', '.join(refused)}"


def _lacking_on_groups(client: kafka.Admin, settings: Settings, needs: Needs) -> Iterator[str]:
    list_all_groups(client, kafka.TIMEOUT_S)  # Describing is safe only while the coordinators answer.
    for role, operation in needs.groups.items():
        group = group_of(settings, role)
        if operation not in _allowed_on_group(client, group):
            yield f"{operation} on the group {group}"


def _allowed_on_group(client: kafka.Admin, group: str) -> set[str]:
    [future] = client.describe_consumer_groups(
        [group], include_authorized_operations=True, request_timeout=kafka.TIMEOUT_S
    ).values()
    try:
        return _names_of(future.result().authorized_operations)
    except KafkaException as error:
        if error.args[0].code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
            return set()
        raise
