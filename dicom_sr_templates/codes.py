"""The coded concepts of the templates, from PS3.16."""

from typing import NamedTuple

from pydicom.sr.coding import Code

# Structure
REPORT = Code("111036", "DCM", "Mammography CAD Report")
LANGUAGE = Code("121049", "DCM", "Language of Content Item and Descendants")
ENGLISH = Code("en", "RFC5646", "English")
IMAGE_LIBRARY = Code("111028", "DCM", "Image Library")
SUMMARY = Code("111017", "DCM", "CAD Processing and Findings Summary")
INDIVIDUAL_IMPRESSION = Code("111034", "DCM", "Individual Impression/Recommendation")

# Images (TID 4020)
IMAGE_LATERALITY = Code("111027", "DCM", "Image Laterality")
IMAGE_VIEW = Code("111031", "DCM", "Image View")
VIEW_MODIFIER = Code("111032", "DCM", "Image View Modifier")
ORIENTATION_ROW = Code("111044", "DCM", "Patient Orientation Row")
ORIENTATION_COLUMN = Code("111043", "DCM", "Patient Orientation Column")
STUDY_DATE = Code("111060", "DCM", "Study Date")
STUDY_TIME = Code("111061", "DCM", "Study Time")
CONTENT_DATE = Code("111018", "DCM", "Content Date")
CONTENT_TIME = Code("111019", "DCM", "Content Time")
HORIZONTAL_SPACING = Code("111026", "DCM", "Horizontal Pixel Spacing")
VERTICAL_SPACING = Code("111066", "DCM", "Vertical Pixel Spacing")
LEFT_BREAST = Code("80248007", "SCT", "Left breast")
RIGHT_BREAST = Code("73056007", "SCT", "Right breast")
BOTH_BREASTS = Code("63762007", "SCT", "Both breasts")
CRANIO_CAUDAL = Code("399162004", "SCT", "cranio-caudal")
MEDIO_LATERAL_OBLIQUE = Code("399368009", "SCT", "medio-lateral oblique")

# Summaries (CID 6047)
ALL_SUCCEEDED_WITHOUT_FINDINGS = Code("111241", "DCM", "All algorithms succeeded; without findings")
ALL_SUCCEEDED_WITH_FINDINGS = Code("111242", "DCM", "All algorithms succeeded; with findings")
NOT_ALL_SUCCEEDED_WITHOUT_FINDINGS = Code("111243", "DCM", "Not all algorithms succeeded; without findings")
NOT_ALL_SUCCEEDED_WITH_FINDINGS = Code("111244", "DCM", "Not all algorithms succeeded; with findings")
NONE_SUCCEEDED = Code("111245", "DCM", "No algorithms succeeded; without findings")

# The overall impression (TID 4002)
ASSESSMENT_CATEGORY = Code("111005", "DCM", "Assessment Category")
LATERALITY = Code("272741003", "SCT", "Laterality")
IMPRESSION_DESCRIPTION = Code("111033", "DCM", "Impression Description")
DERIVATION = Code("121401", "DCM", "Derivation")
TWO_DIMENSIONAL_METHOD = Code("112188", "DCM", "Two-dimensional method")

# Algorithms (TID 4019)
ALGORITHM_NAME = Code("111001", "DCM", "Algorithm Name")
ALGORITHM_VERSION = Code("111003", "DCM", "Algorithm Version")
ALGORITHM_PARAMETERS = Code("111002", "DCM", "Algorithm Parameters")

# Findings (TID 4006). A mass seen in one view is a DENSITY; BREAST_MASS is for composite features only.
SINGLE_IMAGE_FINDING = Code("111059", "DCM", "Single Image Finding")
DENSITY = Code("129793001", "SCT", "Mammography breast density")
ARCHITECTURAL_DISTORTION = Code("129792006", "SCT", "Architectural distortion of breast")
CALCIFICATION_CLUSTER = Code("129769006", "SCT", "Calcification Cluster")
RENDERING_INTENT = Code("111056", "DCM", "Rendering Intent")
PRESENTATION_REQUIRED = Code("111150", "DCM", "Presentation Required: Rendering device is expected to present")
PRESENTATION_OPTIONAL = Code("111151", "DCM", "Presentation Optional: Rendering device may present")
NOT_FOR_PRESENTATION = Code("111152", "DCM", "Not for Presentation: Rendering device expected not to present")
TRACKING_IDENTIFIER = Code("112039", "DCM", "Tracking Identifier")
TRACKING_UID = Code("112040", "DCM", "Tracking Unique Identifier")
CERTAINTY_OF_FINDING = Code("111012", "DCM", "Certainty of Finding")
CENTER = Code("111010", "DCM", "Center")
OUTLINE = Code("111041", "DCM", "Outline")
LONG_AXIS = Code("103339001", "SCT", "Long Axis")
AREA = Code("42798000", "SCT", "Area")
SHAPE = Code("107644003", "SCT", "Shape")
MARGINS = Code("111037", "DCM", "Margins")
NUMBER_OF_CALCIFICATIONS = Code("111038", "DCM", "Number of calcifications")
SHAPES = {  # CID 6004
    "round": Code("42700002", "SCT", "Round shape"),
    "oval": Code("84360004", "SCT", "Ovoid shape (Oval)"),
    "lobular": Code("40266001", "SCT", "Lobular"),
    "irregular": Code("49608001", "SCT", "Irregular"),
}
MARGIN_TYPES = {  # CID 6006
    "circumscribed": Code("129738007", "SCT", "Circumscribed lesion"),
    "microlobulated": Code("129739004", "SCT", "Microlobulated lesion"),
    "obscured": Code("129740002", "SCT", "Obscured lesion"),
    "indistinct": Code("129741003", "SCT", "Indistinct lesion"),
    "spiculated": Code("129742005", "SCT", "Spiculated lesion"),
}

# The breast as a whole (TID 4007 and 4008)
BREAST_COMPOSITION = Code("129715009", "SCT", "Breast composition")
BREAST_GEOMETRY = Code("111100", "DCM", "Breast geometry")
BREAST_OUTLINE = Code("111007", "DCM", "Breast Outline Including Pectoral Muscle Tissue")
COMPOSITIONS = {  # CID 6000
    "a": Code("129716005", "SCT", "Almost entirely fat"),
    "b": Code("129717001", "SCT", "Scattered fibroglandular densities"),
    "c": Code("129718006", "SCT", "Heterogeneously dense"),
    "d": Code("129719003", "SCT", "Extremely dense"),
}

# Composite features (TID 4004)
COMPOSITE_FEATURE = Code("111015", "DCM", "Composite Feature")
BREAST_MASS = Code("129788004", "SCT", "Mammographic breast mass")
COMPOSITE_TYPE = Code("111016", "DCM", "Composite type")
RELATED_SPATIALLY = Code("111154", "DCM", "Target Content Items are related spatially")
SCOPE_OF_FEATURE = Code("111057", "DCM", "Scope of Feature")
ON_MULTIPLE_IMAGES = Code("111158", "DCM", "Feature detected on multiple images")
CERTAINTY_OF_FEATURE = Code("111011", "DCM", "Certainty of Feature")

# What was performed (TID 4015 to 4018)
SUCCEEDED = Code("111222", "DCM", "Succeeded")
PARTIALLY_SUCCEEDED = Code("111223", "DCM", "Partially Succeeded")
FAILED = Code("111224", "DCM", "Failed")
NOT_ATTEMPTED = Code("111225", "DCM", "Not Attempted")
INDIVIDUAL_IMPRESSION_ANALYSIS = Code("111233", "DCM", "Individual Impression/Recommendation Analysis")
OVERALL_IMPRESSION_ANALYSIS = Code("111234", "DCM", "Overall Impression/Recommendation Analysis")
COMPOSITION_ANALYSIS = Code("133890006", "SCT", "Breast composition analysis")
COLLOCATION_ANALYSIS = Code("133884007", "SCT", "Spatial collocation analysis")

# Operating points (TID 4023)
OPERATING_POINT = Code("111071", "DCM", "CAD Operating Point")
MAXIMUM_OPERATING_POINT = Code("111072", "DCM", "Maximum CAD Operating Point")
RECOMMENDED_OPERATING_POINT = Code("111092", "DCM", "Recommended CAD Operating Point")
OPERATING_POINT_TABLE = Code("111093", "DCM", "CAD Operating Point Table")
OPERATING_POINT_DESCRIPTION = Code("111081", "DCM", "CAD Operating Point Description")
X_CONCEPT = Code("122698", "DCM", "X-Concept")
Y_CONCEPT = Code("122699", "DCM", "Y-Concept")
FALSE_MARKERS_PER_IMAGE = Code("111086", "DCM", "False Markers per Image")
LESION_SENSITIVITY = Code("111089", "DCM", "Lesion Sensitivity")

# Units
PERCENT = Code("%", "UCUM", "Percent")
MILLIMETRE = Code("mm", "UCUM", "millimeter")
SQUARE_MILLIMETRE = Code("mm2", "UCUM", "Square millimeter")
NO_UNITS = Code("1", "UCUM", "no units")
ARBITRARY_UNIT = Code("[arb'U]", "UCUM", "arbitrary unit")

# Assessment categories (CID 6027)
BIRADS = {
    0: Code("397138000", "SCT", "0 - Incomplete - Need additional imaging evaluation +/- priors"),
    1: Code("397140005", "SCT", "1 - Negative"),
    2: Code("397141009", "SCT", "2 - Benign"),
    3: Code("397143007", "SCT", "3 - Probably Benign"),
    4: Code("397144001", "SCT", "4 - Suspicious"),
    5: Code("397145000", "SCT", "5 - Highly suggestive of malignancy"),
}


class SummaryConcepts(NamedTuple):
    """The concepts in which the summary of detections differs from that of analyses."""

    summary: Code
    successful: Code
    failed: Code
    performed: Code


DETECTIONS = SummaryConcepts(
    Code("111064", "DCM", "Summary of Detections"),
    Code("111063", "DCM", "Successful Detections"),
    Code("111025", "DCM", "Failed Detections"),
    Code("111022", "DCM", "Detection Performed"),
)
ANALYSES = SummaryConcepts(
    Code("111065", "DCM", "Summary of Analyses"),
    Code("111062", "DCM", "Successful Analyses"),
    Code("111024", "DCM", "Failed Analyses"),
    Code("111004", "DCM", "Analysis Performed"),
)
