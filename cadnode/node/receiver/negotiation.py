"""The presentation contexts that the receiver supports, and descriptions of those that it has rejected."""

from typing import NamedTuple

from pydicom.uid import UID, DigitalMammographyXRayImageStorageForPresentation
from pynetdicom import AE, AllStoragePresentationContexts
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext
from pynetdicom.sop_class import StorageCommitmentPushModel, Verification  # type: ignore[attr-defined]

from cadnode.intake.decoding import TRANSFER_SYNTAXES
from cadnode.node.receiver.access_control import AccessControl

STORAGE_CLASSES = frozenset(UID(str(context.abstract_syntax)) for context in AllStoragePresentationContexts)
_TRANSFER_SYNTAXES_NOT_SUPPORTED = 4  # PS3.8 9.3.3.2
_MAX_LISTED_COUNT = 4


class Rejections(NamedTuple):
    """The SOP classes for which an association has no accepted presentation context."""

    description: str | None
    is_failure: bool  # the caller can send nothing but C-ECHO, or cannot send the mammograms that it proposed


def add_supported_contexts(ae: AE) -> None:
    """Makes `ae` an SCP of Verification and of every standard storage class, and an SCU of Storage Commitment."""
    ae.add_supported_context(Verification)
    ae.add_supported_context(StorageCommitmentPushModel, scu_role=False, scp_role=True)
    for sop_class in STORAGE_CLASSES:
        ae.add_supported_context(sop_class, list(TRANSFER_SYNTAXES))


def restrict_commitment_context(association: Association, access_control: AccessControl) -> None:
    """Makes negotiation reject Storage Commitment, unless the caller is its SCP."""
    proposed_classes = {context.abstract_syntax for context in _get_proposed_contexts(association)}
    role = association.requestor.role_selection.get(StorageCommitmentPushModel)
    if StorageCommitmentPushModel not in proposed_classes or (role and role.scu_role != role.scp_role):
        return  # pynetdicom negotiates a single role
    proposes_storage = not STORAGE_CLASSES.isdisjoint(proposed_classes)
    if not access_control.is_commitment_scp(association.requestor.ae_title, proposes_storage):
        acceptor = association.acceptor
        acceptor.supported_contexts = [
            context for context in acceptor.supported_contexts if context.abstract_syntax != StorageCommitmentPushModel
        ]


def describe_rejections(association: Association) -> Rejections:
    """Returns what the negotiation of `association` has rejected, with the causes."""
    accepted_classes = {context.abstract_syntax for context in association.accepted_contexts}
    causes = {
        UID(str(context.abstract_syntax)): _describe_cause(association, context)
        for context in association.rejected_contexts
        if context.abstract_syntax not in accepted_classes
    }
    if not causes:
        return Rejections(None if accepted_classes else "It proposed no presentation context.", not accepted_classes)
    sop_classes = sorted(causes, key=lambda sop_class: sop_class != DigitalMammographyXRayImageStorageForPresentation)
    listing = _join_truncated([f"{sop_class.name} ({causes[sop_class]})" for sop_class in sop_classes], "; ")
    subject = "Some presentation contexts were" if accepted_classes else "Every presentation context was"
    is_failure = accepted_classes <= {Verification} or DigitalMammographyXRayImageStorageForPresentation in causes
    return Rejections(f"{subject} rejected: {listing}.", is_failure)


def _get_proposed_contexts(association: Association) -> list[PresentationContext]:
    assert association.requestor.primitive
    return association.requestor.primitive.presentation_context_definition_list


def _describe_cause(association: Association, rejected: PresentationContext) -> str:
    if rejected.result == _TRANSFER_SYNTAXES_NOT_SUPPORTED:
        syntaxes = dict.fromkeys(
            str(syntax)
            for context in _get_proposed_contexts(association)
            if context.abstract_syntax == rejected.abstract_syntax
            for syntax in context.transfer_syntax
        )
        return f"transfer syntax not supported: {_join_truncated(list(syntaxes), ', ')}"
    if rejected.abstract_syntax == StorageCommitmentPushModel:
        return "the node is not a Storage Commitment SCP"
    return "SOP class not supported"


def _join_truncated(texts: list[str], separator: str) -> str:
    omitted = [f"and {len(texts) - _MAX_LISTED_COUNT} more"] if len(texts) > _MAX_LISTED_COUNT else []
    return separator.join(texts[:_MAX_LISTED_COUNT] + omitted)
