"""Finds studies by patient and accession number, ignoring case, accents, hyphens and apostrophes."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator
from sqlalchemy import ColumnElement, and_, false, or_, select, union
from sqlalchemy.orm import Session, aliased

from cadnode.store.tables.identities import Identity
from cadnode.store.tables.studies import Study
from cadnode.store.text_normalization import (
    build_name_key,
    normalize_identifier,
    sanitize_text,
    split_folded_words,
    split_name,
)

_MAX_TERM_COUNT = 8

Text = Annotated[str, BeforeValidator(sanitize_text)] | None


class FormModel(BaseModel):
    """The fields of a form. A blank field gets its default."""

    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _remove_blanks(cls, fields: dict[str, Any]) -> dict[str, Any]:
        stripped = {name: value.strip() if isinstance(value, str) else value for name, value in fields.items()}
        return {name: value for name, value in stripped.items() if value not in ("", None)}


def add_identity(session: Session, study: Study, patient_id: str, patient_name: str, accession_number: str) -> None:
    """Adds a searchable identity to `study`, unless it has that identity already."""
    fields = {
        "study_id": study.id,
        "patient_id": sanitize_text(patient_id),
        "patient_name": sanitize_text(patient_name),
        "accession_number": sanitize_text(accession_number),
    }
    if session.scalar(select(Identity.id).filter_by(**fields).limit(1)):
        return
    identity = Identity(
        **fields,
        patient_id_key=normalize_identifier(patient_id),
        name_key=build_name_key(patient_name),
        accession_key=normalize_identifier(accession_number),
    )
    session.add(identity)


def build_patient_filter(text: str) -> ColumnElement[bool]:
    """Selects the identities with this whole Patient ID, or whose name has the words of `text` as prefixes."""
    key = normalize_identifier(text)
    terms = " ".join(split_name(text)).split()[:_MAX_TERM_COUNT]
    words_of_terms = [words for words in map(split_folded_words, terms) if words]
    if not words_of_terms:
        return false()
    has_every_term = and_(*map(_has_term, words_of_terms))
    return or_(Identity.patient_id_key == key, _has_word(key), has_every_term)


def build_patient_alias_filter(text: str) -> ColumnElement[bool]:
    """Selects all identities of the patients that `build_patient_filter` finds, under their other names too."""
    matches = select(Identity.id, Identity.patient_id, Identity.patient_id_key).where(build_patient_filter(text)).cte()
    alias = aliased(Identity)
    has_same_id = and_(alias.patient_id_key == matches.c.patient_id_key, alias.patient_id == matches.c.patient_id)
    alias_ids = select(alias.id).join(matches, has_same_id).where(matches.c.patient_id != "")
    return Identity.id.in_(union(select(matches.c.id), alias_ids))


def has_patient_id(patient_id: str) -> ColumnElement[bool]:
    """Selects the identities with exactly this Patient ID."""
    return and_(Identity.patient_id_key == normalize_identifier(patient_id), Identity.patient_id == patient_id)


def build_accession_filter(text: str) -> ColumnElement[bool]:
    """Selects the identities with this whole accession number."""
    key = normalize_identifier(text)
    return Identity.accession_key == key if key else false()


def _has_term(words: list[str]) -> ColumnElement[bool]:
    """A term such as O'Brien may be stored as one word or as several."""
    return or_(_has_word("".join(words)), and_(*map(_has_word, words)))


def _has_word(prefix: str) -> ColumnElement[bool]:
    return Identity.name_key.contains(f" {prefix}", autoescape=True)
