import pytest
from sqlalchemy import select

from cadnode.store.tables.studies import Instance
from tests.support.corrections import get_covered_uids, get_instance_uids, get_latest_cad_sr
from tests.support.images import STUDY, make_small_views
from tests.support.in_process_node import InProcessNode


def list_instances(database):
    with database.read() as session:
        return session.scalars(select(Instance).order_by(Instance.id)).all()


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_retention_skips_unreadable_image_until_its_header_can_be_saved(database, tmp_path, pacs):
    local_node = InProcessNode(database, tmp_path, destinations=[pacs.start().address | {"name": "pacs"}])
    views = make_small_views()
    local_node.send(*views[:3])
    unreadable = local_node.data_directory.get_object_path(list_instances(database)[0].sha256)
    content = unreadable.read_bytes()
    unreadable.unlink()
    unreadable.symlink_to(tmp_path)  # it can be deleted, but reading it fails
    local_node.expire()
    assert [instance.deleted_at is not None for instance in list_instances(database)] == [False, True, True]

    unreadable.unlink()
    unreadable.write_bytes(content)
    local_node.expire()
    assert not unreadable.exists()
    local_node.send(views[3])
    assert get_covered_uids(get_latest_cad_sr(pacs, STUDY)) == get_instance_uids(views)
