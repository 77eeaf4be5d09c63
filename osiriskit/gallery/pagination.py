"""Read a gallery's samples in slot order, one page at a time."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from osiriskit.errors import BusyError
from osiriskit.gallery.session import GallerySession
from osiriskit.gallery.storage.page import Page, read_page
from osiriskit.gallery.storage.shards import SLOTS_PER_SHARD
from osiriskit.gallery.storage.store import Store

_PAGE_SLOT_COUNT = 64 * SLOTS_PER_SHARD
_MAX_PAGE_PLANES_BYTES = 2**22


def iterate_pages(session: GallerySession, *, include_planes: bool = False) -> Iterator[Page]:
    """Yield non-empty pages of the samples that exist at the start and are not removed meanwhile.

    Each page has its own transaction, so a slow caller does not block a removal.
    """
    slot_count, log_position = session.run_read_transaction(
        lambda store: (store.state.slot_count, store.state.read_log_position())
    )
    shard_bytes = SLOTS_PER_SHARD * math.prod(session.profile.scheme.planes_shape)
    slots_per_page = (
        max(1, _MAX_PAGE_PLANES_BYTES // shard_bytes) * SLOTS_PER_SHARD
        if include_planes
        else _PAGE_SLOT_COUNT
    )

    def read_slots(slot_range: range, store: Store) -> Page:
        if store.state.read_log_position(log_position[0]) != log_position:
            raise BusyError(
                f"the file was replaced after {slot_range.start:,} of {slot_count:,} slots were"
                " read; retry"
            )
        page = read_page(store, slot_range)
        if not include_planes:
            return page
        slots = page.slots.tolist()
        return replace(page, planes=store.read_planes(slots), metadata=store.read_metadata(slots))

    for start in range(0, slot_count, slots_per_page):
        slot_range = range(start, min(start + slots_per_page, slot_count))
        if (page := session.run_read_transaction(partial(read_slots, slot_range))).samples:
            yield page
