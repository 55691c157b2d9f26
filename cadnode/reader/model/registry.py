"""Maps a manifest's `model_type` to its class: a built-in one, or one that an installed package declares."""

from importlib.metadata import entry_points

from cadnode.errors import CadnodeError
from cadnode.reader.model.interface import Model
from cadnode.reader.two_stage import description as two_stage
from cadnode.reader.two_stage.model import TwoStageModel

ENTRY_POINT_GROUP = "cadnode.models"
_BUILT_IN: dict[str, type[Model]] = {two_stage.MODEL_TYPE: TwoStageModel}


def load_model_class(model_type: str) -> type[Model]:
    """Returns the class of `model_type`. Only its own entry point is imported, and none replaces a built-in type."""
    if model_type in _BUILT_IN:
        return _BUILT_IN[model_type]
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if model_type not in installed.names:
        raise CadnodeError(
            f"The model type {model_type!r} is not installed. Install the package that declares it in the entry point "
            f"group {ENTRY_POINT_GROUP}. Installed types: {', '.join(sorted({*_BUILT_IN, *installed.names}))}."
        )
    entry_point = installed[model_type]
    try:
        model_class = entry_point.load()
    except Exception as error:  # another package's module may raise anything on import
        raise CadnodeError(f"Cannot import {entry_point.value} for the model type {model_type!r}: {error!r}") from error
    if not (isinstance(model_class, type) and issubclass(model_class, Model)):
        raise CadnodeError(f"{entry_point.value}, the model type {model_type!r}, is not a subclass of Model.")
    return model_class
