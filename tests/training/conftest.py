import pytest

from cadnode.corpus.dataset import load_corpus
from cadnode.reader.preprocessing.parameters import DEFAULT_PREPROCESSING
from cadnode.training.data.cache import cache_image
from tests.support.corpus import write_corpus


@pytest.fixture(scope="session")
def mass_case(tmp_path_factory):
    """A cached training image whose brightest tissue is its one boxed mass."""
    directory = tmp_path_factory.mktemp("mass-case")
    image = next(image for image in load_corpus(write_corpus(directory / "corpus")) if image.labels)
    return cache_image(image, directory / "cache", DEFAULT_PREPROCESSING)
