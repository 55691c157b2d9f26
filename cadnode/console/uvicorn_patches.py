"""All use of uvicorn's private state. Check it whenever the pin on uvicorn's minor version moves."""

import asyncio

from uvicorn.protocols.http.h11_impl import H11Protocol

REQUEST_SECONDS = 30


class RequestTimeoutProtocol(H11Protocol):
    """Closes a connection with an incomplete request, for which uvicorn has no timeout."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """Starts to watch a new connection."""
        super().connection_made(transport)
        self._cycle_at_last_check: object = None
        self.loop.call_later(REQUEST_SECONDS, self._close_if_stalled)

    def _close_if_stalled(self) -> None:
        is_responding = self.cycle and not (self.cycle.more_body or self.cycle.response_complete)
        if not is_responding and self.cycle is self._cycle_at_last_check:
            self.transport.close()
        elif not self.transport.is_closing():
            self._cycle_at_last_check = self.cycle
            self.loop.call_later(REQUEST_SECONDS, self._close_if_stalled)
