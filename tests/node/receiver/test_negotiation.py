"""Rejected presentation contexts, and the roles of Storage Commitment."""

from contextlib import contextmanager

import pytest
from pydicom import uid
from pynetdicom import AE, build_context, build_role, evt
from pynetdicom.sop_class import (
    ModalityWorklistInformationFind,
    StorageCommitmentPushModel,
    StorageCommitmentPushModelInstance,
    Verification,
)

from cadnode.node.sender import storage_commitment
from dicom_sr_templates import build_dataset
from tests.support.images import make_small_views
from tests.support.raw_association import ListeningNode

pytestmark = pytest.mark.slow

MAMMOGRAM = uid.DigitalMammographyXRayImageStorageForPresentation
PRIVATE_CLASS = "2.25.77"
COMMITMENT = StorageCommitmentPushModel


@contextmanager
def associate(node, contexts, ae_title="MAMMO1", roles=None):
    """Each of `contexts` is a SOP class, or a tuple with a transfer syntax. `roles` are for Storage Commitment."""
    association = AE(ae_title).associate(
        "127.0.0.1",
        node.port,
        [build_context(*(context if isinstance(context, tuple) else [context])) for context in contexts],
        ae_title="CADNODE",
        ext_neg=[build_role(COMMITMENT, *roles)] if roles else [],
    )
    try:
        yield association
    finally:
        association.release()


def is_commitment_accepted(node, *arguments):
    with associate(node, *arguments) as association:
        return any(context.abstract_syntax == COMMITMENT for context in association.accepted_contexts)


@pytest.mark.parametrize(
    ("contexts", "expected_outcomes", "expected_reason"),
    [
        ([PRIVATE_CLASS], ["failure"], f"Every presentation context was rejected: {PRIVATE_CLASS} (SOP class not"),
        ([ModalityWorklistInformationFind], ["failure"], "Modality Worklist"),
        ([(MAMMOGRAM, uid.MPEG2MPML)], ["failure"], f"transfer syntax not supported: {uid.MPEG2MPML}"),
        ([COMMITMENT], ["failure"], "not a Storage Commitment SCP"),
        ([f"2.25.{number}" for number in range(128)], ["failure"], "; and 124 more."),
        ([Verification, PRIVATE_CLASS], ["success", "failure"], PRIVATE_CLASS),
        ([uid.BasicTextSRStorage, (MAMMOGRAM, uid.MPEG2MPML)], ["success", "failure"], MAMMOGRAM.name),
        ([MAMMOGRAM, PRIVATE_CLASS], ["success"], PRIVATE_CLASS),
        ([MAMMOGRAM, COMMITMENT], ["success"], "not a Storage Commitment SCP"),
    ],
)
def test_rejected_contexts_are_audited(listening_node, contexts, expected_outcomes, expected_reason):
    with associate(listening_node, contexts):
        pass
    listening_node.wait_until_idle()
    outcomes = [outcome for outcome in ("success", "failure") for _ in listening_node.list_events(outcome=outcome)]
    assert outcomes == expected_outcomes
    assert expected_reason in listening_node.list_events()[-1]["reason"]


def test_request_without_contexts_is_audited(listening_node):
    with listening_node.associate(contexts=b""):
        pass
    assert [event["reason"] for event in listening_node.list_failure_events()] == [
        "It proposed no presentation context."
    ]


def test_class_with_one_accepted_context_is_not_reported_as_rejected(listening_node):
    with associate(listening_node, [MAMMOGRAM, (MAMMOGRAM, uid.MPEG2MPML)]):
        pass
    assert listening_node.list_failure_events() == []
    assert "reason" not in listening_node.list_events()[0]


def test_commitment_request_and_unknown_result_are_refused_and_audited(listening_node):
    arguments = build_dataset(TransactionUID="1.2"), 1, COMMITMENT, StorageCommitmentPushModelInstance
    with associate(listening_node, [COMMITMENT], roles=(False, True)) as association:
        assert association.send_n_event_report(*arguments)[0].Status == 0x0115
        association.accepted_contexts[0]._as_scu = True
        assert association.send_n_action(*arguments)[0].Status == 0x0211
    result_failure, request_failure = listening_node.list_failure_events()
    assert "unknown Transaction UID" in result_failure["reason"] and "N-ACTION-RQ" in request_failure["reason"]


def test_commitment_is_accepted_from_an_archive_but_not_from_a_modality(tmp_path, pacs, monkeypatch):
    requests = []

    def on_request(event):
        requests.append(event.action_information)
        return 0, None

    monkeypatch.setattr(storage_commitment, "_LINGER_SECONDS", 0)
    pacs.start(commitment=(evt.EVT_N_ACTION, on_request))
    with ListeningNode(tmp_path, destinations=[pacs.address | {"name": "pacs", "storage_commitment": True}]) as node:
        assert is_commitment_accepted(node, [COMMITMENT], "PACS")
        assert not is_commitment_accepted(node, [COMMITMENT, MAMMOGRAM], "PACS")  # it forwards images
        assert not is_commitment_accepted(node, [COMMITMENT], "PACS_2")

        node.send(*make_small_views(), caller="MAMMO1")
        assert is_commitment_accepted(node, [COMMITMENT, MAMMOGRAM], "PACS")
        assert is_commitment_accepted(node, [COMMITMENT], "PACS", (True, True))
        assert not is_commitment_accepted(node, [COMMITMENT], "PACS", (True, False))
        for roles in (None, (True, True)):
            assert not is_commitment_accepted(node, [COMMITMENT], "MAMMO1", roles)
            assert not is_commitment_accepted(node, [COMMITMENT, MAMMOGRAM], "MAMMO2", roles)

        with associate(node, [COMMITMENT], "PACS_2") as association:  # without role selection
            [request] = requests
            status, _ = association.send_n_event_report(request, 1, COMMITMENT, StorageCommitmentPushModelInstance)
        assert status.Status == 0
        assert len(node.list_events(event="committed", outcome="success")) == len(request.ReferencedSOPSequence)
