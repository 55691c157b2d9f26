"""The node's settings, from a TOML file and from CADNODE_* environment variables."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, ValidationError, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError

from cadnode.errors import CadnodeError, format_validation_error
from cadnode.settings.console import ConsoleSettings
from cadnode.settings.database import DatabaseSettings
from cadnode.settings.destinations import Destination
from cadnode.settings.peer import SyslogSettings
from cadnode.settings.reader import ReaderSettings
from cadnode.settings.receiver import ReceiverSettings
from cadnode.settings.sources import Source
from cadnode.settings.values import Amount


class Settings(BaseSettings):
    """All of a node's settings."""

    model_config = SettingsConfigDict(frozen=True, extra="forbid", env_prefix="CADNODE_", env_nested_delimiter="__")

    data_dir: Path = Path("var")
    retention_days: Annotated[Amount, Field(gt=0)] | None = None
    database: DatabaseSettings = DatabaseSettings()
    receiver: ReceiverSettings = ReceiverSettings()
    destinations: tuple[Destination, ...] = ()
    sources: tuple[Source, ...] = ()
    reader: ReaderSettings = ReaderSettings()
    console: ConsoleSettings = ConsoleSettings()
    syslog: SyslogSettings | None = None

    @model_validator(mode="after")
    def _validate_unique_names(self) -> Self:
        for key, peers in (("destinations", self.destinations), ("sources", self.sources)):
            names = [peer.name for peer in peers]
            duplicates = [name for name in names if names.count(name) > 1]
            if duplicates:
                raise ValueError(f"{key}: the name {duplicates[0]!r} is not unique")
        return self

    def get_source(self, name: str) -> Source:
        """Returns the source named `name`. Raises CadnodeError, which lists the sources, if there is none."""
        for source in self.sources:
            if source.name == name:
                return source
        names = ", ".join(source.name for source in self.sources) or "none"
        raise CadnodeError(f"The settings have no [[sources]] named {name!r}. They have: {names}.")

    @classmethod
    def settings_customise_sources(  # type: ignore[override]
        cls, settings_cls: type[BaseSettings], **sources: PydanticBaseSettingsSource
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Lets the environment override the file, and reads no other source."""
        return sources["env_settings"], sources["init_settings"]


def build_reader_settings(**values: object) -> ReaderSettings:
    """Validates `values` as ReaderSettings. Raises CadnodeError if one is invalid."""
    try:
        return ReaderSettings.model_validate(values)
    except ValidationError as error:
        raise CadnodeError(format_validation_error(error)) from error


def read_toml(path: Path) -> dict[str, Any]:
    """Parses the TOML file `path`. Raises CadnodeError if it is unreadable or invalid."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise CadnodeError(f"{path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise CadnodeError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise CadnodeError(f"{path} is not valid TOML: {error}.") from error


def load_settings(path: Path | None) -> Settings:
    """Reads and validates the settings in `path` and in the environment.

    Relative paths are resolved against the file's directory, so that they do not depend on the working directory.
    """
    content = read_toml(path) if path else {}
    base_directory = path.parent if path else Path()
    source = path or "Settings"
    private_keys = [key for key in content if key.startswith("_")]  # pydantic-settings would take these as options
    if private_keys:
        raise CadnodeError(f"{source}: {private_keys[0]}: no such setting.")
    try:
        settings = Settings(**content)
    except ValidationError as error:
        raise CadnodeError(f"{source}: {format_validation_error(error)}") from error
    except SettingsError as error:
        raise CadnodeError(f"A CADNODE_ environment variable is wrong: {error}.") from error
    return _make_paths_absolute(settings, base_directory)


def _make_paths_absolute(value: Any, base_directory: Path) -> Any:
    """Returns `value` with every nested path resolved against `base_directory`."""
    if isinstance(value, BaseModel):
        converted = {name: _make_paths_absolute(part, base_directory) for name, part in value}
        changed = {name: converted[name] for name, part in value if converted[name] != part}
        return value.model_copy(update=changed)
    if isinstance(value, tuple):
        return tuple(_make_paths_absolute(part, base_directory) for part in value)
    if isinstance(value, Path):
        return (base_directory / value.expanduser()).absolute()
    return value
