"""Formats counts, identifiers and person names for display."""


def format_count(number: int, noun: str, plural: str | None = None) -> str:
    """Formats `number` with `noun`, or with `plural` unless it is 1."""
    return f"1 {noun}" if number == 1 else f"{number:,} {plural or noun + 's'}"


def format_name(name: str) -> str:
    """Formats an identifier such as study_complete with spaces."""
    return name.replace("_", " ")


def format_person_name(name: str | None) -> str:
    """Formats the DICOM person `name` with the family name first, in each component group (PS3.5 6.2.1)."""
    formatted_groups = []
    for group in (name or "").split("="):
        family, _, rest = group.partition("^")
        given_names = " ".join(rest.replace("^", " ").split())
        formatted_groups.append(", ".join(filter(None, (family, given_names))))
    return " = ".join(filter(None, formatted_groups))
