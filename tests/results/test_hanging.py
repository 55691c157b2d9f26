from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from cadnode.results.hanging import hang_images


def make_view(laterality, name):
    return SimpleNamespace(laterality=laterality, view=name)


def test_standard_views_come_first_and_keep_their_slots_when_absent():
    lateral, first, repeat = make_view("R", "ML"), make_view("L", "CC"), make_view("L", "CC")
    slots = hang_images([lateral, first, repeat])
    assert [slot.side for slot in slots] == list("RLRLRLRL")
    assert [slot.view for slot in slots[::2]] == ["MLO", "CC", "CC", "ML"]
    assert [slot.image for slot in slots] == [None, None, None, first, None, repeat, lateral, None]


@given(st.lists(st.builds(make_view, st.sampled_from(["R", "L", None]), st.sampled_from(["CC", "MLO", "ML", None]))))
def test_every_image_is_hung_once(images):
    hung = [slot.image for slot in hang_images(images) if slot.image]
    assert sorted(map(id, hung)) == sorted(map(id, images))
