"""Generates human-readable descriptions of audit events."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from cadnode.admin.audit.query import Row
from cadnode.admin.audit.viewing_sessions import ViewingSession
from cadnode.admin.formatting import format_count, format_name
from cadnode.findings.readings import ReconciliationStatus
from cadnode.options import REJECTION_NOTE, ResultKind
from cadnode.store.audit import Event, Outcome
from cadnode.store.studies.lifecycle import CompletionRule

Detail = dict[str, Any]

# For each event, the templates for success and for failure. They are formatted with the event's detail.
_TEMPLATES: dict[str, tuple[str, str]] = {
    Event.NODE_STARTED: ("The node started, at version {version}.", "The node did not start."),
    Event.NODE_STOPPED: ("The node stopped.", "The node stopped."),
    Event.WORKER_DIED: ("A process of the node died.", "A process of the node died."),
    Event.RECEIVED: ("Sent an object to the node.", "Sent an object that is not read."),
    # Without its marks, which the other views may yet change. The report has the final count.
    Event.READ: ("The model read {view}.", "The model did not read {view}."),
    Event.DELIVERED: (
        "The {kind} of revision {revision} was delivered to {destination}.",
        "Results were not delivered to {destination}.",
    ),
    Event.COMMITMENT_REQUESTED: (
        "The node asked {destination} to confirm that it keeps the results.",
        "The node could not ask {destination} to confirm that it keeps the results.",
    ),
    Event.COMMITTED: ("{destination} confirmed that it keeps a result.", "{destination} did not confirm a result."),
    Event.DELETED: ("Retention deleted an image's pixels.", "An image's pixels were not deleted."),
    Event.RETRIEVED: ("The study was retrieved from {source}.", "The study was not retrieved whole from {source}."),
    Event.LOGIN: ("Logged in.", "Failed to log in."),
    Event.LOGOUT: ("Logged out.", "Did not log out."),
    Event.USER_CHANGED: ("Changed the user {name} ({role}): {change}.", "Did not change the user {name}."),
}
_FIELD_DEFAULTS = {"view": "an image", "destination": "any destination"}
_OBJECT_LABELS: dict[str, str] = {
    ResultKind.CAD_SR: "CAD report",
    ResultKind.MEASUREMENT_REPORT: "measurement report",
    REJECTION_NOTE: "note that withdraws earlier results",
    "hl7_message": "HL7 message",
}
_RECONCILIATION_TEXTS: dict[str, str] = {
    ReconciliationStatus.SUPERSEDED: "A later copy replaced an image.",
    ReconciliationStatus.REJECTED: "A rejected image left the report.",
    ReconciliationStatus.OTHER_PATIENT: "An image of another patient was kept out of the report.",
    ReconciliationStatus.TOO_OLD: "An image was too old to be read.",
}
_COMPLETION_TEXTS: dict[str, str] = {
    CompletionRule.STANDARD_VIEWS: ", since it had the four standard views",
    CompletionRule.QUIET_PERIOD: ", since no further image came",
    CompletionRule.REQUEST: " on request",
}
_VIEW_TEXTS = {"study": "Opened the study.", "image": "Saw an image.", "timeline": "Opened the study's audit timeline."}
_LIST_LABELS = {"worklist": "the worklist", "failures": "the node's failures"}
_EXPORT_LABELS = {"feedback": "an image with its feedback", "audit log": "the audit log"}
_REQUEST_TEXTS = {
    "retry": "Asked to try again.",
    "resend": "Asked to send the results again.",
    "reprocess": "Asked to read the study again.",
    "dismiss": "Dismissed a failure.",
    "retrieve": "Asked to retrieve exams from an archive.",
    "cancel retrieval": "Cancelled a retrieval.",
    "restore": "Brought a dismissed failure back.",
}


def describe_event(row: Row) -> str:
    """Returns a description of the event `row`, with its reason if it has one."""
    detail = row["detail"]
    if row["event"] == Event.ASSOCIATION:
        sentence = _describe_association(detail, row["outcome"])
    elif row["event"] in _TEMPLATES:
        on_success, on_failure = _TEMPLATES[row["event"]]
        sentence = _fill_template(on_success if row["outcome"] == Outcome.SUCCESS else on_failure, detail)
    elif row["event"] in _FORMATTERS:
        sentence = _FORMATTERS[row["event"]](detail)
    else:
        sentence = f"{format_name(row['event']).capitalize()}."
    remarks = [
        None if detail.get("reason") in _COMPLETION_TEXTS else detail.get("reason"),
        "The node had it already." if detail.get("duplicate") else None,
        "Its earlier reading is kept." if detail.get("earlier_reading_kept") else None,
        "It was given up." if detail.get("given_up") else None,
        "The name is now locked." if detail.get("locked") else None,
    ]
    return " ".join([sentence, *filter(None, remarks)])


def describe_viewing_session(viewing_session: ViewingSession) -> str:
    """Returns a description of what the user saw in `viewing_session`."""
    images = format_count(len(viewing_session.images), "image")
    if not viewing_session.opened_page:
        return f"Saw {images} of the study." if viewing_session.images else "Had the study open."
    return f"Opened the study and saw {images}." if viewing_session.images else "Opened the study."


def _fill_template(sentence: str, detail: Detail) -> str:
    """Formats `sentence` with `detail`. A field that an earlier release did not record gets a placeholder."""
    fields = defaultdict(
        lambda: "(not recorded)", _FIELD_DEFAULTS | {name: value for name, value in detail.items() if value}
    )
    if "kind" in detail:
        fields["kind"] = _OBJECT_LABELS.get(detail["kind"], format_name(detail["kind"]))
    return sentence.format_map(fields)


def _describe_association(detail: Detail, outcome: str) -> str:
    origin = f" from {detail['address']}" if "address" in detail else ""
    if outcome == Outcome.SUCCESS:
        return f"Connected{origin}."
    subject = format_count(detail["count"], "more connection") if "count" in detail else "A connection"
    target = f" to {detail['called_ae_title']}" if "called_ae_title" in detail else ""
    return f"{subject}{origin}{target} failed."


def _describe_completion(detail: Detail) -> str:
    return f"The study was taken as complete{_COMPLETION_TEXTS.get(detail.get('reason', ''), '')}."


def _describe_report(detail: Detail) -> str:
    if "revision" not in detail:
        return "No report was made."
    marks = f", with {format_count(detail['marks'], 'mark')}" if "marks" in detail else ""
    sentences = [f"Revision {detail['revision']} of the report was made{marks}.", detail.get("summary")]
    if detail.get("silent"):
        sentences.append("The study is silent, so it is sent nowhere.")
    return " ".join(filter(None, sentences))


def _describe_reconciliation(detail: Detail) -> str:
    if "revision" in detail:
        return f"Revision {detail['revision']} of the report was sent for the wrong patient."
    if detail.get("standing") == ReconciliationStatus.SUPERSEDED and detail.get("reason"):
        return "A stale copy of an image was kept out of the report."
    return _RECONCILIATION_TEXTS.get(detail.get("standing", ""), "Two different images share one UID.")


def _describe_view(detail: Detail) -> str:
    if "refused" in detail:
        return f"Was refused {detail['refused']}, which their role does not allow."
    return _VIEW_TEXTS.get(detail.get("what", ""), "Had the study open.")


def _describe_search(detail: Detail) -> str:
    if detail.get("what") == "source":
        return f"The node searched {detail['source']} for exams to retrieve."
    if "listed" not in detail:
        return "Searched the audit log."
    listed = format_count(len(detail["listed"]), "study", "studies")
    if "by" in detail:
        return f"Searched the worklist by {' and '.join(detail['by'])}, which listed {listed}."
    return f"Saw {_LIST_LABELS.get(detail['what'], detail['what'])}, which listed {listed}."


def _describe_feedback(detail: Detail) -> str:
    verdict = format_name(detail.get("verdict", ""))
    subject = detail.get("what") or format_name(detail.get("kind", "an image"))
    return f"Gave feedback: {verdict} ({subject})."


def _describe_export(detail: Detail) -> str:
    return f"Exported {_EXPORT_LABELS.get(detail.get('what', ''), 'the tables of results')}."


def _describe_request(detail: Detail) -> str:
    action = detail.get("action", "")
    return _REQUEST_TEXTS.get(action, f"Asked to {format_name(action)}.")


_FORMATTERS: dict[str, Callable[[Detail], str]] = {
    Event.STUDY_COMPLETE: _describe_completion,
    Event.REPORTED: _describe_report,
    Event.RECONCILED: _describe_reconciliation,
    Event.VIEWED: _describe_view,
    Event.SEARCHED: _describe_search,
    Event.FEEDBACK: _describe_feedback,
    Event.EXPORTED: _describe_export,
    Event.REQUESTED: _describe_request,
}
