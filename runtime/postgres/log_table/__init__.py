"""All of the SQL for the log table, `harness_event_log`. Outside this package, only the migrations name it."""

from turnlog.runtime.postgres.log_table.audits import (
    ROWS_WITH_PAYLOAD_COPY,
    entities_without_rows,
    find_role,
    page_to_verify,
    unnumbered_event_id,
    unnumbered_event_ids,
)
from turnlog.runtime.postgres.log_table.fragments import (
    EVENT_BY_KEY,
    ROW_COLUMNS,
    ROWS,
    WANTED_DELIVERIES,
    columns_of,
)
from turnlog.runtime.postgres.log_table.intruders import chats_in_the_way, take_out
from turnlog.runtime.postgres.log_table.reading.chats import (
    chat_extents,
    chat_lengths,
    first_sequence_number,
    last_sequence_number,
    session_chats,
    stored_heads,
)
from turnlog.runtime.postgres.log_table.reading.counts import count_by_type, count_chatless_rows
from turnlog.runtime.postgres.log_table.reading.filters import Filters
from turnlog.runtime.postgres.log_table.reading.following import rows_after
from turnlog.runtime.postgres.log_table.reading.lookups import (
    contents_by_key,
    count_delivered_rows,
    row_by_key,
    rows_by_key,
    rows_of_deliveries,
)
from turnlog.runtime.postgres.log_table.reading.pages import (
    chat_page,
    chat_page_back,
    chat_page_by_id,
    chat_page_of_ids,
    chatless_page,
    page_across_chats,
    page_across_tenants,
    rows_between,
    session_page,
)
from turnlog.runtime.postgres.log_table.removing.ages import (
    chats_with_only_old_letters,
    has_row_since,
    needed_manifests,
    old_chatless_rows,
)
from turnlog.runtime.postgres.log_table.removing.pieces import (
    Removal,
    abandon_removal,
    awaited_tombstones,
    delete_piece,
    half_removed,
    is_large,
)
from turnlog.runtime.postgres.log_table.removing.relatives import later_in_session, runs_made_from
from turnlog.runtime.postgres.log_table.removing.removal import (
    chat_has_data,
    chatless_notes,
    delete_chat_rows,
    delete_rows_around,
    gone_numbers,
    open_chats,
)
from turnlog.runtime.postgres.log_table.removing.spend import (
    DIGEST_MARK,
    HAS_WHOLE_ROWS,
    Place,
    add_to_spend,
    chats_with_whole_rows,
    place_of,
    reduce_rows,
    removed_session_chats,
    session_of_digest,
    spend_page,
    whole_rows,
)
from turnlog.runtime.postgres.log_table.whole_chats import ChatBeingRemovedError, WholeChat
from turnlog.runtime.postgres.log_table.writing import append_rows
from turnlog.runtime.postgres.paging import PAGE_ROWS

__all__ = [
    "DIGEST_MARK",
    "EVENT_BY_KEY",
    "HAS_WHOLE_ROWS",
    "PAGE_ROWS",
    "ROWS",
    "ROWS_WITH_PAYLOAD_COPY",
    "ROW_COLUMNS",
    "WANTED_DELIVERIES",
    "ChatBeingRemovedError",
    "Filters",
    "Place",
    "Removal",
    "WholeChat",
    "abandon_removal",
    "add_to_spend",
    "append_rows",
    "awaited_tombstones",
    "chat_extents",
    "chat_has_data",
    "chat_lengths",
    "chat_page",
    "chat_page_back",
    "chat_page_by_id",
    "chat_page_of_ids",
    "chatless_notes",
    "chatless_page",
    "chats_in_the_way",
    "chats_with_only_old_letters",
    "chats_with_whole_rows",
    "columns_of",
    "contents_by_key",
    "count_by_type",
    "count_chatless_rows",
    "count_delivered_rows",
    "delete_chat_rows",
    "delete_piece",
    "delete_rows_around",
    "entities_without_rows",
    "find_role",
    "first_sequence_number",
    "gone_numbers",
    "half_removed",
    "has_row_since",
    "is_large",
    "last_sequence_number",
    "later_in_session",
    "needed_manifests",
    "old_chatless_rows",
    "open_chats",
    "page_across_chats",
    "page_across_tenants",
    "page_to_verify",
    "place_of",
    "reduce_rows",
    "removed_session_chats",
    "row_by_key",
    "rows_after",
    "rows_between",
    "rows_by_key",
    "rows_of_deliveries",
    "runs_made_from",
    "session_chats",
    "session_of_digest",
    "session_page",
    "spend_page",
    "stored_heads",
    "take_out",
    "unnumbered_event_id",
    "unnumbered_event_ids",
    "whole_rows",
]
