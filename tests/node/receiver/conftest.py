import pytest

from tests.support.raw_association import ListeningNode


@pytest.fixture(scope="module")
def module_node(tmp_path_factory):
    with ListeningNode(tmp_path_factory.mktemp("node")) as node:
        yield node


@pytest.fixture
def listening_node(module_node):
    """A node that the module's tests share. It lists only the audit events of the current test."""
    module_node.wait_until_idle()
    module_node.skip_events()
    return module_node
