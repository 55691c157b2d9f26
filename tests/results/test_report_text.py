"""A report's text, captions and scores agree with each other."""

import json
from dataclasses import replace

from cadnode.results.findings_json import format_findings_json
from cadnode.results.report_text import format_impression, format_study_status
from tests.support.images import make_small_mammogram
from tests.support.revisions import FAILED, MARKED, MASS, NORMAL, encode_and_parse_objects, read


def test_a_mark_has_the_same_suspicion_and_category_everywhere(revision_factory):
    revision = revision_factory((make_small_mammogram(), MARKED), (make_small_mammogram("L", "MLO"), read(birads=4)))
    text = format_impression(revision)
    assert "Mass 1 (L CC): 10 mm, suspicion 0.80, BI-RADS 4." in text
    assert "L MLO: Read, nothing marked. Estimated BI-RADS 4 for this breast, from all its views." in text
    assert "BI-RADS: left breast 4. Study score 0.80." in text
    assert "low suspicion" not in text
    assert revision.shown[0].caption == "Mass 1, suspicion 0.80"
    entry = json.loads(format_findings_json(revision))["images"][0]["findings"][0]
    assert (entry["shown"], entry["suspicious"], entry["suspicion"], entry["birads"]) == (True, True, 0.8, 4)
    _, measurements, _ = encode_and_parse_objects(revision)
    assert "4 - Suspicious" in [element.value for element in measurements.iterall()]


def test_a_lesion_in_both_views_counts_as_one_finding(revision_factory):
    paired = read(replace(MASS, pair=1))
    views = [(make_small_mammogram(), paired), (make_small_mammogram("L", "MLO"), paired)]
    assert format_study_status(revision_factory(*views).reading) == "2 of 2 images read, with 1 finding (2 marks)."
    assert (
        format_study_status(revision_factory((make_small_mammogram(), NORMAL)).reading)
        == "1 of 1 image read, without findings."
    )
    incomplete = revision_factory((make_small_mammogram(), MARKED), (make_small_mammogram("R"), FAILED)).reading
    assert format_study_status(incomplete) == "INCOMPLETE: 1 of 2 images not read. The rest was read with 1 finding."


def test_no_view_gives_a_low_category_to_a_breast_with_an_unread_view(revision_factory):
    text = format_impression(
        revision_factory(
            (make_small_mammogram(), NORMAL),
            (make_small_mammogram("L", "MLO"), FAILED),
            (make_small_mammogram("R"), NORMAL),
        )
    )
    assert text.count("Estimated BI-RADS") == 1
    assert "Estimated BI-RADS: right breast 1." in text


def test_mark_stored_by_release_0_2_0_is_captioned_with_its_detection_score(revision_factory):
    revision = revision_factory(
        (make_small_mammogram(), read(replace(MASS, birads=None, suspicion=0.1, suspicious=False), birads=2))
    )
    assert revision.shown[0].caption == "Mass 1, score 0.90"
    assert "suspicion 0.10, of low suspicion." in format_impression(revision)
