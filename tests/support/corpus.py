"""Corpora of a few phantom images."""

from functools import cache

import cv2

from cadnode.demo.phantom import MASS_MM, MASS_RADIUS_MM, VIEWS
from tests.support.images import SPACING, make_mammogram, set_pixels
from tests.support.lesions import (
    CLUSTER_MM,
    CLUSTER_RADIUS_MM,
    DISTORTION_MM,
    DISTORTION_RADIUS_MM,
    FINE_SPACING,
    make_lesion_mammogram,
    make_views_with_all_lesions,
)


def make_unique(source, fold):
    """Changes the brightest pixel a little, since a bundle takes equal images for one patient's."""
    pixels = source.pixel_array.copy()
    pixels.flat[pixels.argmax()] -= fold
    return set_pixels(source, pixels, source.PhotometricInterpretation, source.BitsStored)


@cache
def encode_png(side, view, fold):
    source = make_mammogram(side, view, mass=side == "L")
    return cv2.imencode(".png", make_unique(source, fold).pixel_array)[1].tobytes()


def write_corpus(directory):
    directory.mkdir()
    images = [
        "image_id,dataset,patient_id,fold,file,acquisition,row_spacing_mm,column_spacing_mm,birads,findings_complete"
    ]
    findings = ["image_id,kind,x0,y0,x1,y1,outline"]
    for fold in (0, 1):
        for side, view in VIEWS:
            name = f"{fold}{side}{view}"
            has_mass = side == "L"
            (directory / f"{name}.png").write_bytes(encode_png(side, view, fold))
            images.append(
                f"{name},drawn,p{fold},{fold},{name}.png,digital,{SPACING},{SPACING},{4 if has_mass else 1},1"
            )
            if has_mass:
                box = [(centre + sign * MASS_RADIUS_MM) / SPACING for sign in (-1, 1) for centre in MASS_MM[view]]
                findings.append(f"{name},mass,{','.join(map(str, box))},")
    (directory / "images.csv").write_text("\n".join(images) + "\n")
    (directory / "findings.csv").write_text("\n".join(findings) + "\n")
    return directory


def write_dicom_corpus(directory):
    """A site's export, with every kind of label."""
    directory.mkdir()
    images = ["image_id,dataset,patient_id,fold,file,birads,density,findings_complete,has_calcifications,tissue_file"]
    findings = ["image_id,kind,x0,y0,x1,y1,shape,margins"]
    lesions = (
        ("mass", MASS_MM, MASS_RADIUS_MM, "Round,Ill-defined"),
        ("distortion", DISTORTION_MM, DISTORTION_RADIUS_MM, ","),
        ("calcification_cluster", CLUSTER_MM, CLUSTER_RADIUS_MM, ","),
    )
    for fold in (0, 1):
        for source in (*make_views_with_all_lesions(), make_lesion_mammogram(side="R")):
            view = "CC" if "F" not in source.PatientOrientation[1] else "MLO"
            name = f"{fold}{source.ImageLaterality}{view}"
            has_lesions = source.ImageLaterality == "L"
            source.StudyInstanceUID = f"1.{fold}"
            make_unique(source, fold).save_as(directory / name, enforce_file_format=True)
            cv2.imwrite(str(directory / f"{name}.png"), 64 + 64 * (source.pixel_array > 0).astype("uint8"))
            images.append(
                f"{name},<site>,p{fold},{fold},{name},{1 + 3 * has_lesions},B,1,{int(has_lesions)},{name}.png"
            )
            for kind, centres, radius, descriptors in lesions if has_lesions else ():
                box = [(centre + sign * radius) / FINE_SPACING for sign in (-1, 1) for centre in centres[view]]
                findings.append(f"{name},{kind},{','.join(map(str, box))},{descriptors}")
    (directory / "images.csv").write_text("\n".join(images) + "\n")
    (directory / "findings.csv").write_text("\n".join(findings) + "\n")
    return directory


def write_patches(directory):
    """A malignant patch around the drawn cluster, for each patient of write_dicom_corpus."""
    rows = ["file,source,patient_id,fold,acquisition,spacing_mm,malignant,x0,y0,x1,y1"]
    column, row = (round(length / FINE_SPACING) for length in CLUSTER_MM["CC"])
    pixels = make_lesion_mammogram("cluster").pixel_array[row - 100 : row + 100, column - 100 : column + 100]
    for fold in (0, 1):
        cv2.imwrite(str(directory / f"patch{fold}.png"), pixels)
        rows.append(f"patch{fold}.png,<site>,p{fold},{fold},digital,{FINE_SPACING},1,60,60,140,140")
    (directory / "patches.csv").write_text("\n".join(rows) + "\n")
