"""Counts how preprocessing treats the images of fold 0, as they are and with artefacts, and other images.

python -m tests.benchmarks.content CORPUS
"""

import sys
from collections import Counter, defaultdict
from pathlib import Path

import cv2
import numpy as np
import skimage.data

from cadnode.corpus.dataset import load_corpus
from cadnode.errors import UnsupportedImageError
from cadnode.findings.mammogram import Acquisition, Mammogram
from cadnode.reader.anatomy.coverage import describe_hidden_tissue
from cadnode.reader.preprocessing.breast import find_breast
from tests.support.artefacts import add_implant, add_oval, add_paddle_edge, add_port, is_searched, sample_tissue_point

ARTEFACT_INTERVAL = 4  # one in so many digital images gets each artefact


def classify_outcome(mammogram):
    """Returns the outcome, and the breast unless it is refused."""
    try:
        breast = find_breast(mammogram)
    except UnsupportedImageError as error:
        return ("refused as an implant" if "shows an implant" in str(error) else "refused"), None
    return ("read in part" if describe_hidden_tissue(mammogram, breast, None) else "read"), breast


def iter_artefacts(image, mammogram, breast, random):
    centre_mm = sample_tissue_point(breast, random)
    yield "port", add_port(mammogram, breast, centre_mm, random.uniform(7, 14))
    yield "pacemaker", add_oval(mammogram, breast, centre_mm, random.uniform(18, 26, 2))
    yield "implant", add_implant(mammogram, breast)
    if image.view == "MLO":
        yield (
            "paddle edge",
            add_paddle_edge(mammogram, random.uniform(0, 30), random.uniform(4, 12), random.integers(2)),
        )


def iter_other_images():
    """scikit-image's photographs, micrographs and patterns, at the size of a detector."""
    for path in sorted(Path(skimage.data.data_dir).glob("*.[pj][np]g")):
        pixels = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
        spacing_mm = 230 / max(pixels.shape)
        yield Mammogram(pixels, spacing_mm, spacing_mm, Acquisition.DIGITAL)


def main(corpus):
    counts = defaultdict(Counter)
    for index, image in enumerate(image for image in load_corpus(corpus) if image.fold == 0):
        mammogram = image.load_mammogram()
        outcome, breast = classify_outcome(mammogram)
        counts["unchanged"][outcome] += 1
        centres = [label.box.reshape(2, 2).mean(axis=0) for label in image.labels if label.is_lesion]
        results = ["searched" if breast and is_searched(breast, centre) else "not searched" for centre in centres]
        counts["lesions"].update(results)
        if outcome != "read" or "not searched" in results:
            print(image.image_id, outcome, *results, sep=", ")
        if outcome == "read" and image.acquisition is Acquisition.DIGITAL and index % ARTEFACT_INTERVAL == 0:
            for name, changed in iter_artefacts(image, mammogram, breast, np.random.default_rng(index)):
                counts[name][classify_outcome(changed)[0]] += 1
    counts["no mammogram"].update(classify_outcome(mammogram)[0] for mammogram in iter_other_images())
    for name, outcomes in counts.items():
        print(f"{name}: {dict(outcomes)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
