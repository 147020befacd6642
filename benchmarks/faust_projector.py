"""The same projections in a stock Faust app, a record at a time. Usage: faust_projector.py ROWS RESULT_FILE"""

import asyncio
import sys
import time
from pathlib import Path

import faust

from turnlog.projections import BUILT_IN
from turnlog.runtime import Settings
from turnlog.schemas import Row
from turnlog.schemas.avro.codec import ROWS


async def main(wanted, result_file):
    settings = Settings.load()
    app = faust.App(
        f"{settings.topic_prefix}-peer",
        broker=f"kafka://{settings.kafka_address()}",
        store="rocksdb://",
        datadir=settings.home / "peer",
        topic_partitions=8,
        table_standby_replicas=0,
        web_enabled=False,
    )
    tables = {projection: app.Table(projection.name) for projection in BUILT_IN}

    @app.agent(app.topic(settings.stamped_topic, value_serializer="raw"))
    async def project(stream):
        async for number, record in stream.enumerate():
            if number == 0:
                print("the peer reads its partitions", file=sys.stderr, flush=True)
                start = time.perf_counter()
            row = Row.from_record(ROWS.decode(record))
            for projection, table in tables.items():
                if projection.reads(row.event_type) and (key := projection.key_of(row)) is not None:
                    key = f"{row.tenant_id}/{row.chat_id}/{key}"
                    table[key] = projection.reduce(table.get(key) or projection.initial(), row)
            if number + 1 == wanted:
                await app.producer.flush()
                result_file.write_text(str(wanted / (time.perf_counter() - start)))

    await app.start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]), Path(sys.argv[2])))
