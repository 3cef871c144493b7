"""Sends a request again when the failure says nothing about the model."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from firstping.aws import error_code
from firstping.containers.invoking.schema import Target
from firstping.errors import FirstpingError
from firstping.hosting.patience import is_passing

PAUSES_S: tuple[float, ...] = (0.2, 0.5, 1, 2, 4, 8, 15)
_BUSY = (429, 503)


class Retrying:
    """A target for firstping's own short requests, which are safe to repeat."""

    def __init__(self, target: Target) -> None:
        self._target, self.name = target, target.name

    def post(self, body: Mapping[str, Any]) -> bytes:
        for pause_s in PAUSES_S:
            try:
                return self._target.post(body)
            except FirstpingError as error:
                if not is_transient(error):
                    raise
            time.sleep(pause_s)
        return self._target.post(body)

    def stream(self, body: Mapping[str, Any]) -> Iterator[bytes]:
        return self._target.stream(body)


def is_transient(error: FirstpingError) -> bool:
    """Whether AWS throttled, failed or was out of reach, or the container was too busy."""
    cause = error.__cause__
    is_busy = (getattr(cause, "response", None) or {}).get("OriginalStatusCode") in _BUSY
    return is_passing(error) or is_busy or (cause is not None and error_code(cause) == "ModelNotReadyException")
