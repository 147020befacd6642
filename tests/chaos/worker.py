"""A turnlog worker that dies at a step of its commit when told to, or has a bug on purpose.

Usage: worker.py ROLE ORDER_FILE [BUG]. On SIGUSR1 it reads the name of a step from ORDER_FILE.
"""

import os
import runpy
import signal
import sys
from pathlib import Path

from msgspec.structs import replace

armed = set()
role, order_file, *bug = sys.argv[1:]
signal.signal(signal.SIGUSR1, lambda *_: armed.add(Path(order_file).read_text()))


def reach(step):
    for order, number in ((f"kill {step}", signal.SIGKILL), (f"freeze {step}", signal.SIGSTOP)):
        if order in armed:
            os.kill(os.getpid(), number)
            armed.discard(order)


def around(owner, name, before=None, after=None):
    real = getattr(owner, name)

    def wrapped(*args, **kwargs):
        reach(before)
        result = real(*args, **kwargs)
        reach(after)
        return result

    setattr(owner, name, wrapped)


def prepare_stamper():
    from confluent_kafka import Producer

    from turnlog.integrity import stamping
    from turnlog.processors.stamper import rounds as stamper
    from turnlog.processors.stamper.work import Work
    from turnlog.runtime.kafka import clients
    from turnlog.runtime.worker.blocks import BlockWriter

    class Stepped(Producer):
        pass

    around(Stepped, "flush", before="sent")
    clients.Producer = Stepped
    around(BlockWriter, "append", before="stamped", after="landed")
    stepped_append = BlockWriter.append
    # A round that only forwards has no block that could land late.
    BlockWriter.append = lambda self, blocks: blocks and stepped_append(self, blocks)
    real = stamper.stamp
    if bug == ["drops an event"]:
        stamper.stamp = lambda heads, known, events: real(heads, known, [e for e in events if e.id != "00000007"])
        Work._note_verdicts = lambda *_: None
    if bug == ["reorders a batch"]:
        stamper.stamp = lambda heads, known, events: real(heads, known, events.reverse() or events)
    if bug == ["hashes wrongly"]:
        real_hash = stamping.row_hash
        stamping.row_hash = lambda prev_hash, number, event: real_hash(bytes(32), number, event)
    if bug == ["loses dead letters"]:
        Work._reject = lambda *_: None


def prepare_sink():
    from turnlog.runtime.worker import blocks
    from turnlog.sinks.postgres import entities, rows, tables

    around(tables.log_table, "append_rows", before="offsets moved", after="copied")
    around(rows.RowSink, "process", after="committed")
    around(entities, "write_entities", after="entities written")
    real_append = tables.log_table.append_rows

    def copying(values):
        for each in values:
            yield each
            reach("copying")

    tables.log_table.append_rows = lambda connection, types, values: real_append(connection, types, copying(values))
    if bug == ["counts a void block"]:
        real_decode = blocks.decode_block
        blocks.decode_block = lambda record, offset: replace(real_decode(record, offset), expected_offset=offset)


def prepare_projector():
    from turnlog.processors.projector import chat_update, live, store

    around(store.EntityStore, "write", before="entities sent", after="entities stored")
    around(live.LiveState, "apply", after="cursors stored")
    if bug == ["forgets state"]:
        chat_update.ProjectionUpdate._current_record = lambda self, key: None


def prepare_checkpointer():
    from turnlog.sinks.checkpointer import Checkpointer

    around(Checkpointer, "process", after="read")


def prepare_indexer():
    from turnlog.operations.indexing.catalog import all_indexes
    from turnlog.operations.indexing.indexer import Indexer
    from turnlog.runtime import Settings

    around(Indexer, "give_turns", after="turns given")
    for index in all_indexes(Settings.load()):
        around(type(index), "update", before="entries taken", after="indexed")


def prepare_lake():
    from turnlog.runtime.lake.files import Files
    from turnlog.runtime.lake.table import Lake

    around(Files, "write", after="file written")
    around(Lake, "_commit_as_next_version", before="counters checked", after="version committed")


globals()[f"prepare_{role}"]()
sys.argv = ["turnlog", "run", role]
runpy.run_module("turnlog.cli", run_name="__main__")
