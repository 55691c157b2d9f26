"""Forwarding of the audit log to rsyslog, and the content of audit messages."""

import base64
import json
import socket
import subprocess
from contextlib import contextmanager, suppress
from xml.etree import ElementTree

import pytest

from cadnode.errors import CadnodeError
from cadnode.node.sender.audit_message import build_audit_message
from cadnode.node.sender.audit_syslog import forward_events
from cadnode.options import NodeRole
from cadnode.settings import Settings, SyslogSettings
from cadnode.store import audit
from cadnode.store.audit import Event
from cadnode.store.database import Database
from cadnode.store.heartbeat import Heartbeat
from cadnode.store.tables.audit import AuditEvent
from tests.support.images import STUDY, make_small_mammogram
from tests.support.node import FIXED_DELAY, RunningNode
from tests.support.peers import find_free_port, require_executable, wait_until

RSYSLOG = """
global(
    workDirectory="{directory}"
    DefaultNetstreamDriverCAFile="{certificates}/ca.pem"
    DefaultNetstreamDriverCertFile="{certificates}/server.pem"
    DefaultNetstreamDriverKeyFile="{certificates}/server.key"
)
module(
    load="imtcp"
    StreamDriver.Name="gtls" StreamDriver.Mode="1" StreamDriver.AuthMode="x509/name" PermittedPeer=["unit.test"]
)
input(type="imtcp" address="127.0.0.1" port="{port}")
template(name="xml" type="string" string="%msg%\\n")
if $msgid == "DICOM+RFC3881" then action(type="omfile" file="{directory}/messages" template="xml")
"""
PATIENT = "ParticipantObjectIdentification[@ParticipantObjectTypeCode='1'][@ParticipantObjectTypeCodeRole='1']"


@contextmanager
def run_rsyslog(directory, certificates, port):
    """Yields a function that returns the messages that it has stored."""

    def is_listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    def read_messages():
        lines = (directory / "messages").read_text().split("\n")[:-1]
        return [ElementTree.fromstring(line[line.index("<?xml") :]) for line in lines]

    (directory / "messages").touch()
    config = directory / "rsyslog.conf"
    config.write_text(RSYSLOG.format(directory=directory, certificates=certificates, port=port))
    command = [require_executable("rsyslogd"), "-n", "-f", config, "-i", directory / "rsyslog.pid"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(is_listening)
            yield read_messages
        finally:
            process.terminate()


def get_private_code(message):
    return message.find(".//EventTypeCode[@codeSystemName='99CADNODE']").get("csd-code")


@pytest.mark.slow
def test_no_event_is_lost_while_rsyslog_refuses_the_certificate(tmp_path, certificates):
    port = find_free_port()
    database = Database(tmp_path)
    database.migrate()
    heartbeat = Heartbeat(database, Settings().database, [NodeRole.SENDER])
    with database.write() as session:
        audit.record(session, Event.NODE_STARTED)
        audit.record(session, Event.SEARCHED, user="ana", listed=list(range(5000)))

    def forward_as(name):
        files = {"certificate_file": certificates / f"{name}.pem", "key_file": certificates / f"{name}.key"}
        server = SyslogSettings(host="127.0.0.1", port=port, ca_file=certificates / "ca.pem", **(files if name else {}))
        heartbeat.update()
        forward_events(Settings(syslog=server), database, heartbeat.id)

    with run_rsyslog(tmp_path, certificates, port) as read_messages:
        for name in (None, "stranger", "server") * 3:  # no certificate, another authority's, another name's
            with pytest.raises(CadnodeError, match="certificate"):
                forward_as(name)
        forward_as("client")
        forward_as("client")
        wait_until(lambda: len(read_messages()) >= 2)
    assert [get_private_code(message) for message in read_messages()] == ["node_started", "searched"]


@pytest.mark.slow
def test_every_event_of_a_node_reaches_a_server_that_was_down_at_first(tmp_path, certificates):
    port = find_free_port()
    syslog = f"""[syslog]
        host = "127.0.0.1"
        port = {port}
        ca_file = "{certificates}/ca.pem"
        certificate_file = "{certificates}/client.pem"
        key_file = "{certificates}/client.key"
    """
    with RunningNode(tmp_path, {}, top=syslog, command=FIXED_DELAY) as node:
        node.send(make_small_mammogram(PatientID="P<1>", PatientName="Doe^Jane"), calling='<A&"B>')
        wait_until(
            lambda: "Forwarding the audit log fails" in node.log.read_text() and node.list_events(event="reported")
        )
        events = [event.event for event in node.list_events()]
        with run_rsyslog(tmp_path, certificates, port) as read_messages:
            wait_until(lambda: len(read_messages()) >= len(events))
    assert [get_private_code(message) for message in read_messages()][: len(events)] == events
    receipt = read_messages()[events.index("received")]
    assert receipt.find("ActiveParticipant[@UserIsRequestor='true']").get("UserID") == '<A&"B>'
    assert receipt.find("ParticipantObjectIdentification").get("ParticipantObjectID") == STUDY
    assert receipt.find(PATIENT).get("ParticipantObjectID") == "P<1>"
    assert read_messages()[events.index("reported")].find(PATIENT).get("ParticipantObjectID") == "P<1>"
    assert "Jane" not in (tmp_path / "messages").read_text()


def build_message(event, study=None, ae_title=None, user=None, **detail):
    row = AuditEvent(
        id=1,
        time="2027-01-01T00:00:00.000+00:00",
        event=event,
        outcome="success",
        study_instance_uid=study,
        ae_title=ae_title,
        user_name=user,
        detail=json.dumps(detail),
        hash="0",
    )
    return build_audit_message(row, "CADNODE", "P1" if study else None)


@pytest.mark.parametrize(
    ("message", "event_id", "requestor", "roles", "patient"),
    [
        (build_message("node_started"), "110100", "CADNODE", {"CADNODE": "110150"}, None),
        (build_message("received", STUDY, "UNIT"), "110104", "UNIT", {"UNIT": "110153", "CADNODE": "110152"}, "P1"),
        (build_message("received", None, "UNIT"), "110104", "UNIT", {"UNIT": "110153", "CADNODE": "110152"}, "unknown"),
        (
            build_message("delivered", STUDY, destination="ris"),
            "110104",
            "CADNODE",
            {"CADNODE": "110153", "ris": "110152"},
            "P1",
        ),
        (build_message("viewed", STUDY, user="ana"), "110103", "ana", {}, "P1"),
        (build_message("viewed", user="ana", refused="/audit"), "110113", "ana", {}, None),
        (build_message("searched", user="ana"), "110112", "ana", {"ana": "110153", "CADNODE": "110152"}, None),
        (build_message("searched", source="old"), "110112", "CADNODE", {"CADNODE": "110153", "old": "110152"}, None),
        (build_message("searched", user="ana", what="audit log"), "110101", "ana", {}, None),
        (
            build_message("exported", STUDY, user="ana", what="feedback"),
            "110106",
            "ana",
            {"CADNODE": "110153", "ana": "110152", "feedback": "110154"},
            "P1",
        ),
    ],
)
def test_a_message_has_the_roles_and_patient_of_its_type(message, event_id, requestor, roles, patient):
    assert message.find(".//EventID").get("csd-code") == event_id
    assert [element.get("UserID") for element in message.findall("ActiveParticipant[@UserIsRequestor='true']")] == [
        requestor
    ]
    with_role = message.findall("ActiveParticipant[RoleIDCode]")
    assert {element.get("UserID"): element.find("RoleIDCode").get("csd-code") for element in with_role} == roles
    assert [element.get("ParticipantObjectID") for element in message.findall(PATIENT)] == (
        [patient] if patient else []
    )


def test_search_message_contains_query():
    query = build_message("searched", user="ana", what="worklist", by=["date"]).find(".//ParticipantObjectQuery")
    assert json.loads(base64.b64decode(query.text)) == {"what": "worklist", "by": ["date"]}
