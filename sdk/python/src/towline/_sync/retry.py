# Written by generate.py from _async/retry.py. Edit that file.
"""Which failures are worth another try, and for how long."""

from time import monotonic

from .._errors import ConnectionLost, TowlineError
from .._runtime import sync_sleep

# The server sends a comment every 15 s, so a longer silence than this is a dead event stream.
SILENCE = 45
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
# A lost tunnel, and what a resumable upload is told after a cut.
_CUT_REASONS = ("tunnel_lost", "incomplete_body", "offset_mismatch")


class RetryPolicy:
    """Retries transient failures, for up to `limit` seconds of them in a row."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._failing_since: float | None = None

    def reset(self) -> None:
        """Call it on progress: the next failure starts the count afresh."""
        self._failing_since = None

    def wait_or_raise(self, error: TowlineError) -> None:
        """Pauses before the next try, twice as long each time, or gives up with `error`."""
        if self._failing_since is None:
            self._failing_since = monotonic()
        failing = monotonic() - self._failing_since
        if not is_transient(error) or failing >= self._limit:
            raise error
        sync_sleep(min(max(failing, _FIRST_PAUSE), _LONGEST_PAUSE))


def is_transient(error: TowlineError) -> bool:
    """The reasons that the API marks transient, a broken connection, or a proxy's 502 or 504."""
    return (
        isinstance(error, ConnectionLost)
        or error.status == 503
        or (error.status in (502, 504) and error.reason == "unexpected_response")
        or error.reason in _CUT_REASONS
    )
