"""What a provider raises when it has no answer. The class decides what happens next."""

import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING

from squer_assets.errors import SquerError

if TYPE_CHECKING:
    from squer_assets.providers.base import Reply


class Stop(SquerError):
    """No request can succeed (a bad key, an unknown model, a spent quota): stop the run."""


class Rejected(SquerError):
    """This request cannot succeed as it is. It is recorded as an error, without a retry."""


class Transient(SquerError):
    """It may work next time."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class RateLimited(Transient):
    """The service asks for fewer requests."""


class Unreachable(Transient):
    """No connection could be made."""


class Lost(Transient):
    """The request arrived but no usable answer came back, so it may have been billed."""

    bill: "Reply | None" = None  # an empty reply, with the usage that the service stated


class TimedOut(Lost):
    """No answer within the model's `timeout`."""


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The wait that a reply's headers ask for, in seconds."""
    try:
        if "retry-after-ms" in headers:
            return float(headers["retry-after-ms"]) / 1000
        value = headers["retry-after"]
        if value[:1].isdigit():
            return float(value)
        return max(0, parsedate_to_datetime(value).timestamp() - time.time())
    except (KeyError, ValueError):
        return None


def for_status(status: int, message: str, headers: Mapping[str, str]) -> SquerError:
    """The failure that an HTTP status stands for."""
    if status == 429:
        return RateLimited(message, retry_after(headers))
    if status in (408, 409, 424) or status >= 500:
        return Transient(message, retry_after(headers))
    return Rejected(message) if status in (400, 413, 422) else Stop(message)
