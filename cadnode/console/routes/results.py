"""The download of the tables of results."""

from datetime import date
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from cadnode.console.auth import Admin, ConsoleContext
from cadnode.console.rendering import render_page
from cadnode.export.results import stream_results_archive
from cadnode.store.search import FormModel

router = APIRouter()
_INVALID_PERIOD_MESSAGE = "The period ends before it begins."


class StudyDates(FormModel):
    """The range of Study Dates to export."""

    since: date | None = Field(None, description="The first Study Date.")
    until: date | None = Field(None, description="The last Study Date.")

    @property
    def is_backwards(self) -> bool:
        """Whether `since` is after `until`."""
        return bool(self.since and self.until and self.since > self.until)


Dates = Annotated[StudyDates, Query()]


@router.get("/api/results", summary="exams.csv, breasts.csv and lesions.csv, as a zip", response_class=Response)
def download_results(context: ConsoleContext, principal: Admin, dates: Dates) -> Response:
    """Streams the latest results of each exam. The export is audited."""
    if dates.is_backwards:
        raise HTTPException(422, _INVALID_PERIOD_MESSAGE)
    archive = stream_results_archive(context.database, context.data_directory, principal.name, dates.since, dates.until)
    headers = {"Content-Disposition": 'attachment; filename="results.zip"'}
    return StreamingResponse(archive, headers=headers, media_type="application/zip")


@router.get("/results", include_in_schema=False)
def render_results_page(request: Request, context: ConsoleContext, principal: Admin, dates: Dates) -> Response:
    """Shows the form, or answers it with the download."""
    if dates.is_backwards:
        return render_page(request, "results", 422, error_message=_INVALID_PERIOD_MESSAGE)
    if "export" in request.query_params:
        return download_results(context, principal, dates)
    return render_page(request, "results", error_message=None)
