"""Reads a site's lesions.csv: every candidate, with the features from which its suspicion comes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from cadnode.calibration.site import SiteData
from cadnode.findings.lesions import LesionKind
from cadnode.reader.model.linear_scorers import LinearModel, Scorers
from cadnode.results.tables.columns import FEATURE_PREFIX
from cadnode.spreadsheets.cells import clean_cell

_TEXT_COLUMNS = ("study_instance_uid", "patient_id", "side", "kind")
_SCORE_TOLERANCE = 1e-3
_MAX_MISMATCH_FRACTION = 0.01  # a few exams may hold an image that an earlier model read


class RefitError(Exception):
    """The scorers cannot be refitted on a site's data. The message gives the reason."""


@dataclass(frozen=True)
class ScorerBlock:
    """A scorer and the kinds that share it. Its columns are its features, and then one for its bias."""

    scorer: LinearModel
    kinds: list[LesionKind]
    columns: slice


@dataclass(frozen=True, eq=False)
class CandidateTable:
    """A site's candidates. Each has its features in the columns of its kind's scorer, and zeros in the others."""

    exams: np.ndarray  # the index of each candidate's exam
    sides: np.ndarray
    logits: np.ndarray  # of its current suspicion
    rows: np.ndarray
    blocks: list[ScorerBlock]
    exam_count: int

    def compute_exam_scores(self, weight_deltas: np.ndarray) -> np.ndarray:
        """Returns each exam's highest suspicion after `weight_deltas` is added to the column weights."""
        max_logits = np.full(self.exam_count, -np.inf)
        np.maximum.at(max_logits, self.exams, self.logits + self.rows @ weight_deltas.astype(self.rows.dtype))
        return expit(max_logits)


def read_candidates(path: Path, site: SiteData, scorers: Scorers) -> CandidateTable:
    """Returns the candidates of a site's exams. Raises RefitError unless they reproduce those exams' scores."""
    blocks = _build_blocks(
        {kind: by_acquisition[site.acquisition] for kind, by_acquisition in scorers.suspicion.items()}
    )
    table = _read_lesion_table(path, {name for block in blocks for name in block.scorer.weights})
    keys = pd.MultiIndex.from_tuples([exam.key for exam in site.exams])
    if not keys.is_unique:
        raise RefitError("exams.csv lists an exam twice")
    exam_indices = keys.get_indexer(pd.MultiIndex.from_frame(table[["study_instance_uid", "patient_id"]]))
    table = table[exam_indices >= 0]
    exams = exam_indices[exam_indices >= 0]

    offsets = np.array([scorers.make_offsets.get(manufacturer, 0) for manufacturer in site.manufacturers])[exams]
    logits = logit(table["suspicion"].fillna(0).to_numpy(float).clip(1e-9, 1 - 1e-9))
    rows = np.zeros((len(table), blocks[-1].columns.stop), np.float32)
    for block in blocks:
        features = table.reindex(columns=[FEATURE_PREFIX + name for name in block.scorer.weights]).assign(bias=1)
        # A candidate that lacks a feature came from another scorer, and keeps its suspicion.
        members = (table["kind"].isin(block.kinds) & features.notna().all(axis=1)).to_numpy()
        values = features[members].to_numpy(np.float32)
        rows[members, block.columns] = values
        logits[members] = values @ [*block.scorer.weights.values(), block.scorer.bias] + offsets[members]
    if not rows.any():
        raise RefitError(f"{path.name} has no features of these exams")

    candidates = CandidateTable(exams, table["side"].to_numpy("U1"), logits, rows, blocks, len(site.exams))
    errors = np.abs(candidates.compute_exam_scores(np.zeros(rows.shape[1])) - site.sample.scores)
    if np.mean(errors > _SCORE_TOLERANCE) > _MAX_MISMATCH_FRACTION:
        raise RefitError(f"{path.name} does not give the scores of exams.csv, so export both again")
    return candidates


def _build_blocks(scorers: dict[LesionKind, LinearModel]) -> list[ScorerBlock]:
    blocks: list[ScorerBlock] = []
    for scorer in scorers.values():
        if all(block.scorer != scorer for block in blocks):
            kinds = [kind for kind, kind_scorer in scorers.items() if kind_scorer == scorer]
            start = blocks[-1].columns.stop if blocks else 0
            blocks.append(ScorerBlock(scorer, kinds, slice(start, start + len(scorer.weights) + 1)))
    return blocks


def _read_lesion_table(path: Path, features: set[str]) -> pd.DataFrame:
    """Reads the columns of `features` from `path`. It uses pandas, since a year's exams have millions of candidates."""
    numeric_columns = ["suspicion", *(FEATURE_PREFIX + name for name in features)]
    dtypes = dict.fromkeys(_TEXT_COLUMNS, "str") | dict.fromkeys(numeric_columns, "float32")
    null_values = {name: [""] for name in numeric_columns}
    try:
        table = pd.read_csv(
            path, usecols=lambda name: name in dtypes, dtype=dtypes, keep_default_na=False, na_values=null_values
        )
        for name in _TEXT_COLUMNS:
            table[name] = table[name].astype("category").map(clean_cell)  # once for each distinct text
    except FileNotFoundError as error:
        raise RefitError(f"there is no {path.name}") from error
    except (KeyError, TypeError, ValueError) as error:
        raise RefitError(f"{path.name} is not as it was exported, so export it again") from error
    return table.reindex(columns=list(dtypes))
