"""Every identity that a study has had, in the forms by which it is searched."""

import sqlalchemy as sa
from alembic import op

from cadnode.store.text_normalization import build_name_key, normalize_identifier

revision = "0005"
down_revision = "0004"

_TEXTS = ("patient_id", "patient_name", "accession_number", "patient_id_key", "name_key", "accession_key")
# Only a study's row holds a name, so an object of another Patient ID gets none.
_STORED_IDENTITIES = """
    SELECT id, patient_id, coalesce(patient_name, ''), coalesce(accession_number, '')
    FROM studies WHERE patient_id IS NOT NULL
    UNION
    SELECT s.id, i.patient_id, CASE WHEN i.patient_id = s.patient_id THEN coalesce(s.patient_name, '') ELSE '' END,
        coalesce(i.accession_number, '')
    FROM instances i JOIN studies s ON s.id = i.study_id WHERE i.patient_id IS NOT NULL
"""


def upgrade() -> None:
    """Makes the table, and fills it from the studies and objects that are stored."""
    table = op.create_table(
        "study_identities",
        sa.Column("id", sa.Integer, nullable=False),
        sa.Column("study_id", sa.Integer, nullable=False),
        *(sa.Column(name, sa.String, nullable=False) for name in _TEXTS),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_study_identities")),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], name=op.f("fk_study_identities_study_id")),
    )
    stored = op.get_bind().execute(sa.text(_STORED_IDENTITIES)).all()
    op.bulk_insert(table, [_build_row(*identity) for identity in stored])
    for name in ("study_id", "patient_id_key", "accession_key"):
        op.create_index(f"ix_study_identities_{name}", "study_identities", [name])


def _build_row(study_id: int, patient_id: str, patient_name: str, accession_number: str) -> dict[str, object]:
    return {
        "study_id": study_id,
        "patient_id": patient_id,
        "patient_name": patient_name,
        "accession_number": accession_number,
        "patient_id_key": normalize_identifier(patient_id),
        "name_key": build_name_key(patient_name),
        "accession_key": normalize_identifier(accession_number),
    }
