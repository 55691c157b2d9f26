import pytest

from tests.support.revisions import make_revision


@pytest.fixture
def revision_factory(tmp_path):
    """Makes a revision of (data set, outcome) pairs, without a model."""
    return lambda *pairs: make_revision(tmp_path / "images", *pairs)
