"""Groups the marks that show one lesion in any number of a breast's images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import TypeVar

from cadnode.findings.lesions import Finding
from cadnode.reader.anatomy.location import CRANIOCAUDAL_VIEWS, LATERAL_VIEWS, compute_quadrant
from cadnode.reader.assessment.repeated_views import compute_repeat_distance
from cadnode.reader.assessment.view_pairing import compute_match_features
from cadnode.reader.model.interface import ViewMatcher

_MIN_MATCH_SCORE = 0.3
_OPPOSITE_HALF_MM = 15  # a lesion's aside_mm does not go from above this to below its negative between similar views

Item = TypeVar("Item")
_Rank = tuple[float, ...]  # a higher rank merges first
_NO_EVIDENCE: _Rank = ()  # merges nothing, and does not prevent a merge through a third item


@dataclass(frozen=True)
class GroupMember:
    """A finding that some operating point marks, with its image's view and its indices in the breast."""

    finding: Finding
    view: str | None
    image_index: int
    finding_index: int


Group = list[GroupMember]


def group_marks(members: Sequence[GroupMember], matcher: ViewMatcher | None) -> list[Group]:
    """Returns the groups of two or more `members` that are one lesion. A group has at most one finding per image.

    The images of each view are merged first, so that a repeat cannot be paired with a different finding in another
    view. Different views are merged only with a `matcher`. The order of `members` breaks ties, and orders the result.
    """
    groups = _merge_items(members, _rank_repeats)
    if matcher:
        merged = _merge_items(groups, lambda first, second: _rank_views(first, second, matcher), _has_shown_mark)
        groups = [[member for repeats in lesion for member in repeats] for lesion in merged]
    return [group for group in groups if len(group) > 1]


def _merge_items(
    items: Sequence[Item],
    rank_pair: Callable[[Item, Item], _Rank | None],
    is_anchor: Callable[[Item], bool] = lambda _: True,
) -> list[list[Item]]:
    """Clusters `items`, best pair first. A cluster has an anchor, and no pair for which `rank_pair` returns None."""
    ranks = {}
    for i, j in combinations(range(len(items)), 2):
        if (rank := rank_pair(items[i], items[j])) is not None:
            ranks[i, j] = rank
    clusters = {index: [index] for index in range(len(items))}
    for i, j in sorted((pair for pair in ranks if ranks[pair] != _NO_EVIDENCE), key=ranks.__getitem__, reverse=True):
        indices = sorted({*clusters[i], *clusters[j]})
        is_consistent = all(pair in ranks for pair in combinations(indices, 2))
        if is_consistent and any(is_anchor(items[index]) for index in indices):
            clusters.update(dict.fromkeys(indices, indices))
    return [[items[index] for index in indices] for first, indices in clusters.items() if first == indices[0]]


def _has_shown_mark(group: Group) -> bool:
    return any(member.finding.shown for member in group)


def _rank_repeats(first: GroupMember, second: GroupMember) -> _Rank | None:
    """Ranks two marks in different images of one view. Returns None if they cannot be one lesion."""
    if first.view != second.view or first.image_index == second.image_index:
        return None
    distance = compute_repeat_distance(first.finding, second.finding)
    if distance is None:
        return None if first.finding.location and second.finding.location else _NO_EVIDENCE
    return first.finding == second.finding, -distance


def _rank_views(first: Group, second: Group, matcher: ViewMatcher) -> _Rank | None:
    """Ranks two lesions, each in the images of one view, by their best pair of marks. Returns None if none matches."""
    views = {first[0].view, second[0].view}
    if len(views) == 1 or None in views:
        return None
    are_similar_views = views <= {*CRANIOCAUDAL_VIEWS} or views <= {*LATERAL_VIEWS}
    ranks = []
    for a, b in product([member.finding for member in first], [member.finding for member in second]):
        if _may_match(a, b, matcher) and not (are_similar_views and _are_in_opposite_halves(a, b)):
            likelihood = matcher.score(compute_match_features(a, b)) * (a.score * b.score)
            ranks.append((a.shown + b.shown, a.kind is b.kind, likelihood))
    return max(ranks, default=None)


def _may_match(first: Finding, second: Finding, matcher: ViewMatcher) -> bool:
    """Requires a similar distance from the nipple. Size only ranks."""
    if first.kind.is_soft_tissue != second.kind.is_soft_tissue or not (first.location and second.location):
        return False
    return matcher.score(compute_match_features(first, second) | {"size_gap": 0}) >= _MIN_MATCH_SCORE


def _are_in_opposite_halves(first: Finding, second: Finding) -> bool:
    offsets = [finding.location.aside_mm or 0 for finding in (first, second) if finding.location]
    return min(offsets) < -_OPPOSITE_HALF_MM and max(offsets) > _OPPOSITE_HALF_MM


def describe_group(group: Group, number: int) -> list[Finding]:
    """Returns the findings of `group` with `number` as their `pair`, and the most suspicious one's description.

    Each keeps its own suspicion, and therefore its own operating point and category.
    """
    ranked = sorted(group, key=lambda member: member.finding.suspicion or 0, reverse=True)
    most_suspicious = ranked[0].finding
    locations = [(member.view, member.finding.location) for member in ranked if member.finding.location]
    best_location = dict(reversed(locations))
    region = None
    if "CC" in best_location and "MLO" in best_location:
        region = compute_quadrant(best_location["CC"], best_location["MLO"])

    findings = []
    for member in group:
        finding = replace(member.finding, pair=number)
        if location := finding.location:
            location = replace(location, depth=locations[0][1].depth, region=region or location.region)
            finding = replace(finding, location=location)
        if finding.kind is most_suspicious.kind:
            finding = replace(finding, shape=most_suspicious.shape, margins=most_suspicious.margins)
        findings.append(finding)
    return findings
