"""Finds the copies that would revert a correction of identity for only some images, as a router's late retry does."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from cadnode.intake.rejection import get_rejected_uids, get_rejection_reason
from cadnode.pipeline.copies import ReceivedInstance, assign_image_keys

_Identity = tuple[str, ...]


class StaleCopies(NamedTuple):
    """The copies that replace nothing."""

    ignored: set[ReceivedInstance]
    not_resent: set[ReceivedInstance]  # those of them whose image has not come again since


def find_stale_copies(copies: Sequence[ReceivedInstance]) -> StaleCopies:
    """Replays the arrivals of `copies`, and returns the copies that restore a corrected identity too early.

    An identity that was corrected counts again only once every image that was read has come again with it.
    """
    keys = assign_image_keys([copy for copy in copies if copy.image.is_image])
    arrivals = sorted((arrival, index) for index, copy in enumerate(copies) for arrival in copy.arrivals)
    current: dict[str, ReceivedInstance] = {}
    rejected: set[str] = set()
    ignored: set[ReceivedInstance] = set()
    corrected: set[_Identity] = set()
    pending: dict[_Identity, dict[str, ReceivedInstance]] = defaultdict(dict)
    for copy in (copies[index] for _, index in arrivals):
        if copy not in keys:
            rejected |= get_rejected_uids(copy.header) if get_rejection_reason(copy.header) else set()
            continue
        key = keys[copy]
        previous = current.get(key, copy)
        is_reverting = previous.identity != copy.identity and copy.identity in corrected
        accepted = {key: copy}
        if is_reverting and previous.image.sop_instance_uid not in rejected:
            pending[copy.identity][key] = copy
            required = {
                current_key
                for current_key, current_copy in current.items()
                if current_copy.identity == previous.identity
                and current_copy.image.assessment
                and current_copy.image.sop_instance_uid not in rejected
            }
            if not required <= pending[copy.identity].keys():
                ignored.add(copy)
                continue
            accepted = pending.pop(copy.identity)
        if previous.identity != copy.identity:
            corrected.add(previous.identity)
        current |= accepted
        ignored -= set(accepted.values())
        for waiting in pending.values():
            for accepted_key in accepted.keys() & waiting.keys():
                del waiting[accepted_key]
    return StaleCopies(ignored, {copy for waiting in pending.values() for copy in waiting.values()})
