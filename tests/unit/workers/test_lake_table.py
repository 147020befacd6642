"""The lake's table in a folder, with its workers' steps taken by hand."""

import random
import shutil
import time
from datetime import date

import polars as pl
import pyarrow.compute as pc
import pytest
from deltalake import DeltaTable

from turnlog.runtime.lake import files
from turnlog.runtime.lake.columns import as_table, as_tuples
from turnlog.runtime.lake.files import LARGE_BYTES, DataFile
from turnlog.runtime.lake.table import Lake, offset_counter
from turnlog.schemas import Row, TurnlogError
from turnlog.schemas.limits import MIB
from turnlog.schemas.records.removal import ERASED, EXPIRED
from turnlog.sinks import Move, StaleStateError
from turnlog.sinks.lake.appending import Appender
from turnlog.sinks.lake.change import Change
from turnlog.sinks.lake.merging import merge, merges_of
from turnlog.sinks.lake.purging import purge
from turnlog.sinks.lake.sweeping import sweep

DAY_US = 86_400_000_000
START_US = 20_000 * DAY_US


@pytest.fixture
def lake(tmp_path):
    return Lake.open_or_create(str(tmp_path / "lake"), "topic", [0, 0])


def append(lake, rows, partition=0):
    appender = Appender(Lake(lake.url), gather_s=0)
    offset = appender.recover([partition])[partition]
    appender.write(rows)
    assert appender.commit({partition: Move(offset, offset + 1)})
    lake.refresh()


def change_of(lake):
    return Change(Lake(lake.url), lambda: None)


def ids_in(lake):
    return sorted(pl.read_delta(lake.url)["id"])


def test_rows_come_back_from_their_columns_as_they_were():
    rng = random.Random(1)
    durations = [round(rng.random() * 10 ** rng.randrange(13), 3) for _ in range(2000)]
    rows = [Row.of("note", {"text": "\0" * (n % 2)}, n, duration_ms=ms) for n, ms in enumerate(durations, 1)]
    rows.append(Row.of("note", sequence_number=0, chat_id=None, created_at_us=-1, kind="k"))
    assert [Row(*values[:-1]) for values in as_tuples(as_table(rows, 0))] == rows


def test_a_zombie_cannot_commit_rows_again_and_other_partitions_are_not_in_its_way(lake):
    zombie, neighbour = Appender(Lake(lake.url), 0), Appender(Lake(lake.url), 0)
    zombie.write([Row.of("note", id="a")])
    neighbour.write([Row.of("note", id="b")])
    append(lake, [Row.of("note", id="a")])
    with pytest.raises(StaleStateError, match="offset"):
        zombie.commit({0: Move(0, 1)})
    assert neighbour.commit({1: Move(0, 1)})
    assert ids_in(lake) == ["a", "b"]


def test_a_worker_follows_the_counters_without_reading_the_log_for_each(lake, monkeypatch):
    assert lake.offsets([0, 1]) == {0: 0, 1: 0}
    other = Lake(lake.url)
    for offset in range(25):
        other.commit({offset_counter(1): (offset, offset + 1)})
    monkeypatch.setattr(DeltaTable, "transaction_version", None)
    lake.refresh()
    assert lake.offsets([0, 1]) == {0: 0, 1: 25}


def test_a_file_that_the_sweep_has_deleted_is_never_committed(lake):
    frozen = Lake(lake.url)
    added = frozen.files.write(as_table([Row.of("note")], 0))
    sweep(lake, 60, lambda: None)
    assert lake.files.exists(added[0].path)
    sweep(lake, 0, lambda: None)
    assert not lake.files.exists(added[0].path)
    with pytest.raises(StaleStateError, match="sweeps"):
        frozen.commit({offset_counter(0): (0, 1)}, added)


def test_a_sweep_does_not_take_a_deleted_table_for_an_outage(lake):
    shutil.rmtree(lake.url)
    with pytest.raises(TurnlogError, match="has been deleted"):
        sweep(lake, 0, lambda: None)


def test_merged_files_outlast_the_short_grace_until_a_purge_is_as_old(lake):
    def paths_after_sweep(grace_s):
        time.sleep(0.05)
        deletions = []
        before = lake.files.written_at().keys()
        sweep(Lake(lake.url), grace_s, lambda: deletions.append(None))
        after = lake.files.written_at().keys()
        assert len(deletions) == len(before - after)
        return len(after)

    append(lake, [Row.of("note", id="private")])
    append(lake, [Row.of("note", id="other", chat_id="other")])
    merge(change_of(lake), *merges_of(lake.data_files()))
    assert paths_after_sweep(0) == 3
    append(lake, [Row.of(ERASED, {"by": "me"}, 2, id="tombstone")])
    purge(change_of(lake), lake.data_files())
    assert [paths_after_sweep(grace_s) for grace_s in (60, 0, 0)] == [6, 2, 2]
    assert ids_in(lake) == ["other", "tombstone"]


def test_made_up_dates_make_few_files(lake):
    append(lake, [Row.of("note", None, n, created_at_us=n * 20 * DAY_US) for n in range(1, 5000)])
    assert 36 < len(lake.data_files()) < 70


def test_a_slow_merge_cannot_bring_back_what_another_keeper_has_purged(lake):
    append(lake, [Row.of("note", id="private")])
    append(lake, [Row.of("note", id="other", chat_id="other")])
    slow, [group] = change_of(lake), merges_of(lake.data_files())
    append(lake, [Row.of(ERASED, {"by": "me"}, 2, id="tombstone")])
    purge(change_of(lake), lake.data_files())
    with pytest.raises(StaleStateError):
        merge(slow, group)
    assert ids_in(lake) == ["other", "tombstone"]


@pytest.mark.parametrize("seed", range(4))
def test_removals_leave_what_a_plain_list_would_keep(lake, seed):
    rng = random.Random(seed)
    kept, lengths = [], {}
    for commit in range(12):
        rows = []
        for place in range(rng.randint(1, 12)):
            chat = (rng.choice(["a", "b"]), rng.choice(["x", "y", None]))
            number = lengths[chat] = lengths.get(chat, 0) + 1 if chat[1] else 0
            fields = {"tenant_id": chat[0], "chat_id": chat[1], "created_at_us": START_US + rng.randrange(70) * DAY_US}
            row = Row.of("note", None, number, id=rng.choice("pqr") if not chat[1] else f"{commit}.{place}", **fields)
            earlier = [each for each in kept if (each.tenant_id, each.chat_id) == chat]
            if (luck := rng.random()) < 0.15:
                row = Row.of(EXPIRED if chat[1] else ERASED, {"by": "me"}, number, id=f"t{commit}.{place}", **fields)
                kept = [each for each in kept if each not in earlier] + [row]
            elif luck < 0.4 and not chat[1]:
                row = Row.of(ERASED, {"part": {"eventIds": ["p", "q"]}}, 0, id=f"t{commit}.{place}", **fields)
                kept = [each for each in kept if each not in earlier or each.id not in "pq"]
            else:
                kept.append(row)
            rows.append(row)
        append(lake, rows)
        if (rng.random() < 0.4 or commit == 11) and any(file.kind == "removals" for file in lake.data_files()):
            purge(change_of(lake), lake.data_files())
            lake.refresh()
        for group in merges_of(lake.data_files()) if rng.random() < 0.3 else ():
            merge(change_of(lake), group)
    assert ids_in(lake) == sorted(row.id for row in kept)


@pytest.mark.parametrize("commit_bytes", [20_000, MIB, 30 * MIB, 100 * MIB])
def test_merging_keeps_few_small_files_and_rewrites_little(commit_bytes):
    def file_of(size):
        return DataFile(
            f"period=m/rows-{size}-{random.randbytes(16).hex()}.parquet", "m", 0, (None, None), (None, None)
        )

    present, rewritten, commits = set(), 0, 1000
    for _ in range(commits):
        present.add(file_of(commit_bytes))
        while groups := merges_of(list(present)):
            size = sum(file.memory_bytes for file in groups[0])
            assert size < 2 * LARGE_BYTES
            present = present - set(groups[0]) | {file_of(size)}
            rewritten += size
        assert sum(file.memory_bytes < LARGE_BYTES for file in present) <= 6
    assert rewritten <= commits * (5 * commit_bytes + 4 * MIB)


def test_an_engine_can_skip_files_and_row_groups_by_day_and_tenant(lake, monkeypatch):
    monkeypatch.setattr(files, "_ROW_GROUP_BYTES", 20_000)
    for day in range(3):
        at_us = START_US + day * DAY_US
        append(lake, [Row.of("note", None, n, tenant_id=f"t{n % 10}", created_at_us=at_us) for n in range(1, 2001)])
    wanted = pl.col("day") == date(2024, 10, 5)
    assert len(pl.scan_delta(lake.url).filter(wanted).collect()) == 2000
    dataset = DeltaTable(lake.url).to_pyarrow_dataset()
    [fragment] = dataset.get_fragments(pc.field("day") == date(2024, 10, 5))
    assert len(fragment.split_by_row_group(pc.field("tenant_id") == "t3")) <= fragment.num_row_groups / 5
    assert not list(dataset.get_fragments(pc.field("tenant_id") == "u"))
