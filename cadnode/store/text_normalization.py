"""Normalizes untrusted text for the database and for searches."""

import re
import unicodedata

from anyascii import anyascii

MAX_TEXT_LENGTH = 256
_APOSTROPHES = re.compile("['`\u00b4\u02b9\u02bb\u02bc\u02bd\u2018\u2019\u201b\u2032\uff07]")
# `sanitize_text` substitutes U+FFFD for a no-break space or a soft hyphen.
_WORD_SEPARATORS = re.compile("[\\s\\-\u2010-\u2015\u2212\ufffd]+")
_COMPONENT_SEPARATORS = re.compile("[=^,./]")


def sanitize_text(text: str) -> str:
    """Truncates `text` to MAX_TEXT_LENGTH and replaces control characters, so that PostgreSQL can index it."""
    return "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in text[:MAX_TEXT_LENGTH])


def split_folded_words(text: str) -> list[str]:
    """Splits text at spaces, hyphens and apostrophes, and folds the case and accents of each word."""
    decomposed = unicodedata.normalize("NFKD", _APOSTROPHES.sub(" ", sanitize_text(text)))
    folded = "".join(_transliterate_latin(c) for c in decomposed if not unicodedata.combining(c)).casefold()
    return [word for word in _WORD_SEPARATORS.split(folded[:MAX_TEXT_LENGTH]) if word]


def normalize_identifier(text: str) -> str:
    """Returns the form in which a Patient ID or an accession number is compared."""
    return "".join(split_folded_words(text))


def split_name(name: str) -> list[str]:
    """Splits a person's name, as DICOM stores it (PS3.5 6.2.1) or as someone types it."""
    return _COMPONENT_SEPARATORS.split(name)


def build_name_key(name: str) -> str:
    """Returns the form in which a name is searched: each word after a space, joined to the rest of its component.

    GARCÍA-LÓPEZ^ANA gives " garcialopez lopez ana", so that a search may leave out the hyphen.
    """
    key = ""
    for component in split_name(name):
        words = split_folded_words(component)
        for first in range(len(words)):
            key += " " + "".join(words[first:])
    return key


def _transliterate_latin(character: str) -> str:
    """Spells a Latin letter that has no decomposition, such as ø, ł or the dotless i, in ASCII."""
    is_latin = unicodedata.name(character, "").startswith("LATIN")
    return anyascii(character) if is_latin else character
