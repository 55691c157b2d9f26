"""Decides whether two objects are of the same patient."""

import re
from dataclasses import dataclass
from datetime import date

from cadnode.intake.header import Header


@dataclass(frozen=True)
class PatientIdentity:
    """The attributes by which an object identifies its patient."""

    patient_id: str
    issuer: str
    name: str  # case-folded, without separators
    birth_date: date | None

    @classmethod
    def from_header(cls, header: Header) -> "PatientIdentity":
        """Returns the patient that `header` names."""
        name = re.sub(r"[\s^=,]+", " ", header.get_string("PatientName")).strip().casefold()
        return cls(
            header.get_string("PatientID"),
            header.get_string("IssuerOfPatientID"),
            name,
            header.get_date("PatientBirthDate"),
        )

    def matches(self, other: "PatientIdentity") -> bool:
        """Returns whether ID and issuer are equal, and name and birth date do not contradict them.

        With an ID, either the name or the birth date may differ, as after a correction. Without one, neither may.
        """
        if (self.patient_id, self.issuer) != (other.patient_id, other.issuer):
            return False
        pairs = ((self.name, other.name), (self.birth_date, other.birth_date))
        conflicts = [bool(first and second) and first != second for first, second in pairs]
        return not (all(conflicts) if self.patient_id else any(conflicts))
