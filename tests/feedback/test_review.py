"""Properties of the labels, for any combination of verdicts."""

from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from cadnode.feedback.marks import build_mark_views
from cadnode.feedback.review import Consensus, build_review
from cadnode.findings.lesions import LesionKind
from cadnode.store.tables.feedback import Feedback

positions = st.integers(0, 6).map(lambda step: 20 * step)
regions = st.builds(
    lambda kind, x, size: {"kind": kind, "box": [x, 0, x + size, size]},
    st.sampled_from(LesionKind),
    positions,
    st.sampled_from([30, 40, 90]),
)
verdicts = st.tuples(st.integers(0, 5), st.sampled_from(["rita", "ravi"]), st.sampled_from(["accepted", "rejected"]))


@given(st.lists(regions, min_size=6, max_size=6), st.lists(verdicts, unique_by=lambda verdict: verdict[:2]))
def test_labels_are_accepted_undisputed_and_unique(all_regions, provided_verdicts):
    """The first three regions are marks of the latest report, and the others of an earlier one."""
    latest = [
        {"tracking_uid": str(index), "shown": True, "score": 0.9, "outline": [], **region}
        for index, region in enumerate(all_regions[:3])
    ]
    rows = [
        Feedback(id=number, mark=str(index), user_name=name, verdict=verdict, **all_regions[index])
        for number, (index, name, verdict) in enumerate(provided_verdicts)
    ]
    review = build_review(build_mark_views(latest), rows)

    accepted = [(row.kind, tuple(row.box)) for row in rows if row.verdict == "accepted"]
    rejected_ids = {row.mark for row in rows if row.verdict == "rejected"}
    labels = [lesion for lesion in review.lesions if lesion.consensus is Consensus.LABEL]
    assert all((label.region.kind, label.region.box) in accepted for label in labels)
    assert not any(label.id in rejected_ids for label in labels)
    assert not any(first.region.is_same_lesion(second.region) for first, second in combinations(labels, 2))
    for duplicate in review.list_regions(Consensus.DUPLICATE):
        assert any(duplicate.is_same_lesion(label.region) for label in labels)
    shown_rows = {number for lesion in review.lesions for number in lesion.feedback_ids}
    assert all(row.id in shown_rows for row in rows if row.verdict == "accepted")
