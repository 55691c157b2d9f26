"""Completes migration 0007 while the node runs, since each image's marks and score come from its report's file.

Up to release 0.2.0 an image's marks and score were those that it had alone.
"""

from sqlalchemy import select

from cadnode.store.data_directory import DataDirectory
from cadnode.store.database import Database
from cadnode.store.studies.index import copy_image_scores, load_reported_images
from cadnode.store.tables.processes import Variable
from cadnode.store.tables.studies import Study

_CURSOR = "figures_due_up_to_study"  # the migration sets it
_BATCH_SIZE = 20


def backfill_image_scores(database: Database, data_directory: DataDirectory) -> bool:
    """Does one batch of studies, the latest first, and returns whether more are left."""
    with database.write() as session:
        cursor = session.get(Variable, _CURSOR)
        if cursor is None:
            return False
        due = select(Study).where(Study.id <= int(cursor.value)).order_by(Study.id.desc()).limit(_BATCH_SIZE)
        studies = session.scalars(due).all()
        for study in studies:
            copy_image_scores(study, load_reported_images(data_directory, study))
            if study.partly_searched:  # it was still NULL when migration 0008 derived is_fully_read
                study.is_fully_read = False
        if studies:
            cursor.value = str(studies[-1].id - 1)
        else:
            session.delete(cursor)
    return bool(studies)
