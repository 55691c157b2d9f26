"""The directory in which a run stores its intermediate results, and from which it resumes."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from cadnode.corpus.dataset import CorpusImage
from cadnode.corpus.patches import CalcificationPatch
from cadnode.errors import CadnodeError
from cadnode.reader.model.bundle import Bundle
from cadnode.training.recipe import Recipe


def validate_run_directory(
    run_directory: Path,
    images: list[CorpusImage],
    patches: Sequence[CalcificationPatch],
    recipe: Recipe,
    start: Bundle | None,
) -> None:
    """Writes run.json for a new run. Raises CadnodeError if an existing one has another corpus, recipe or `start`."""
    labels = "".join(image.model_dump_json(exclude={"file", "tissue_file"}) for image in images)
    labels += "".join(patch.model_dump_json(exclude={"file"}) for patch in patches)
    identity = {
        "corpus": hashlib.sha256(labels.encode()).hexdigest(),
        "recipe": recipe.model_dump(mode="json"),
        "start": start.checksum if start else None,
    }
    path = run_directory / "run.json"
    if not path.exists():
        run_directory.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps(identity).encode())
    elif (stored := json.loads(path.read_text())) != identity:
        changed_keys = [key for key in identity | stored if stored.get(key) != identity.get(key)]
        raise CadnodeError(
            f"The run in {run_directory} cannot be resumed: {path.name} has a different {' and '.join(changed_keys)}. "
            "Use a new directory for --out."
        )


def write_atomically(path: Path, content: bytes) -> None:
    """Writes `content` to a temporary file, and renames that to `path`."""
    temporary_path = path.with_suffix(".partial")
    temporary_path.write_bytes(content)
    temporary_path.replace(path)
