"""The table by which studies are searched."""

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from cadnode.store.tables.base import Base


class Identity(Base):
    """A patient and accession number that objects of a study have named. A correction adds a row, and removes none."""

    __tablename__ = "study_identities"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), index=True)
    patient_id: Mapped[str]
    patient_name: Mapped[str]
    accession_number: Mapped[str]
    # The same three, folded in Python, since the two databases disagree on case and accents.
    patient_id_key: Mapped[str] = mapped_column(index=True)
    name_key: Mapped[str]
    accession_key: Mapped[str] = mapped_column(index=True)
