"""What each kind of failure means for the patient's report, and what an administrator can do about it."""

from typing import NamedTuple

from cadnode.store.tables.failures import FailureStage


class Advice(NamedTuple):
    """The title, consequence and remedy of one stage's failures."""

    title: str
    meaning: str
    action: str
    can_retry: bool = True


ADVICE = {
    FailureStage.RECEIPT: Advice(
        "Files that cannot be placed",
        "A file could not be placed in any study, so no report covers it or mentions it.",
        "Send the image again. If the modality has no valid copy, dismiss this.",
        can_retry=False,
    ),
    FailureStage.TRANSFER: Advice(
        "Objects that were not received",
        "An object was refused, or its transfer was interrupted. If it is a view, its study's report is incomplete.",
        "Remove the cause that the reason names, and send the object again.",
        can_retry=False,
    ),
    FailureStage.READING: Advice(
        "Images that were not read",
        "An image was not read. Its study's report says that it is incomplete.",
        "Send the image again, or retry. If it can never be read, dismiss this.",
    ),
    FailureStage.IDENTITY: Advice(
        "Conflicts of identity",
        "An image is left out of the report, because it names another patient or shares its UID with another image.",
        "Correct the image in the PACS or at the modality and send it again, or reject it there.",
        can_retry=False,
    ),
    FailureStage.UNREAD: Advice(
        "Studies without an image that can be read",
        "None of the study's mammograms is of a kind that is read. Its report says NOT READ.",
        "Have the modality send its 2D FOR PRESENTATION images. After a change of settings, retry.",
    ),
    FailureStage.REPORT: Advice(
        "Reports that could not be made",
        "The study's report could not be made, so nothing was sent for its latest images.",
        "Remove the cause that the reason names, and retry. The node's log has more.",
    ),
    FailureStage.ROUTING: Advice(
        "Reports without a destination",
        "The report was made, but goes nowhere.",
        "Add the modality to a destination's calling_ae_titles, or make it silent. Restart the node, and retry.",
    ),
    FailureStage.DELIVERY: Advice(
        "Results that were not delivered",
        "The report was made, but some of its objects are not known to be stored at the destination.",
        "Check the destination with `cadnode check`, and look at its log. Retry once it works again."
        " If it will never accept them, dismiss this.",
    ),
    FailureStage.MISFILED: Advice(
        "Results that may have to be removed",
        "A destination got results that no longer hold, such as under the wrong patient, and may still show them.",
        "Check in the PACS or RIS that those results are gone, remove any that are not, and then dismiss this.",
        can_retry=False,
    ),
    FailureStage.TOO_OLD: Advice(
        "Studies that are too old",
        "Images of an old study are kept, but were not read, so that a signed exam gets no new report.",
        "To have them read, raise receiver.max_study_age_days and retry, or reprocess the study.",
    ),
    FailureStage.SKIPPED: Advice(
        "Studies with images of another kind",
        "Some of the study's images are of a kind that is not read. Its report names them.",
        "Nothing, unless the modality should send other images. After a change of settings, reprocess the study.",
        can_retry=False,
    ),
}
