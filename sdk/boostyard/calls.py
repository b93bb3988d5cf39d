"""What a request is, and what its answer means, whichever client sends it."""

import inspect
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import httpx
from pydantic import ValidationError

from boostyard.errors import ApiError, BoostyardError, Unreachable
from boostyard.views import Page, Problem

DEFAULT_URL = "http://127.0.0.1:8000"
FIRST_RETRY_SECONDS = 0.25
LONGEST_RETRY_SECONDS = 10.0
PAGE_SIZE = 200

Answer = TypeVar("Answer")
Method = TypeVar("Method", bound=Callable[..., Any])


@dataclass(frozen=True)
class Call(Generic[Answer]):
    method: str
    path: str
    parse: Callable[[bytes], Answer]
    query: Mapping[str, Any] = field(default_factory=dict)
    json: Any = None
    headers: Mapping[str, str] = field(default_factory=dict)
    waits: float = 0
    """For how many seconds the service may hold its answer back."""
    repeatable: bool = True
    """Whether sending it twice does no more than sending it once."""


@dataclass(frozen=True)
class Listing(Generic[Answer]):
    path: str
    shape: type[Page[Answer]]
    query: Mapping[str, Any] = field(default_factory=dict)

    def page(self, cursor: str | None) -> Call[Page[Answer]]:
        query = {**self.query, "limit": PAGE_SIZE, "cursor": cursor}
        return Call("GET", self.path, self.shape.model_validate_json, query)


class Endpoint:
    """Where the service is, and how patient to be with it."""

    def __init__(self, url: str | None, api_key: str | None, timeout: float, retries: int) -> None:
        self.url = url or os.environ.get("BOOSTYARD_URL") or DEFAULT_URL
        if not re.match(r"https?://[^/@]+(/|$)", self.url):
            message = "Write the service's URL as http://HOST:PORT, with no password in it."
            raise BoostyardError("invalid_url", message)
        key = (os.environ.get("BOOSTYARD_API_KEY", "") if api_key is None else api_key).strip()
        if not re.fullmatch(r"[!-~]*", key):  # httpx would repeat it in its error.
            raise BoostyardError("invalid_key", "The API key holds a character that no key has.")
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._timeout = timeout
        self._retries = retries

    def request_for(self, call: Call[Any]) -> dict[str, Any]:
        """As httpx takes it."""
        return {
            "method": call.method,
            "url": call.path,
            "params": {name: value for name, value in call.query.items() if value is not None},
            "json": call.json,
            "headers": call.headers,
            "timeout": self._timeout + call.waits,
        }

    @contextmanager
    def reached(self) -> Iterator[None]:
        try:
            yield
        except (httpx.TransportError, httpx.InvalidURL) as error:
            raise Unreachable(self.url, error) from error

    def pause_before_retry(self, call: Call[Any], error: BoostyardError, tries: int) -> float:
        """Raise the error instead, if another try is unsafe or would do no good."""
        never_arrived = isinstance(error.__cause__, httpx.ConnectError | httpx.ConnectTimeout)
        is_passing = is_outage(error) or error.code == "damaged_download"
        if tries > self._retries or not is_passing or not (call.repeatable or never_arrived):
            raise error
        asked = error.retry_after if isinstance(error, ApiError) else None
        return min(asked or FIRST_RETRY_SECONDS * 2.0 ** (tries - 1), LONGEST_RETRY_SECONDS)


def described_as(route: Callable[..., Any], method: Method) -> Method:
    """Give a client's method the name, docstring and parameters of its route, for `help`."""
    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    signature = inspect.Signature([own, *inspect.signature(route).parameters.values()])
    method.__name__, method.__doc__ = route.__name__, route.__doc__
    vars(method)["__signature__"] = signature
    return method


def is_outage(error: BoostyardError) -> bool:
    if isinstance(error, ApiError):
        return error.status in (502, 503, 504)
    return isinstance(error, Unreachable)


def was_done_before(call: Call[Any], error: BoostyardError, tries: int) -> bool:
    """A delete whose answer was lost finds nothing the second time."""
    is_gone = isinstance(error, ApiError) and error.status == 404
    return call.method == "DELETE" and is_gone and tries > 1


def answer_in(response: httpx.Response, call: Call[Answer]) -> Answer:
    if not response.is_success:
        raise refusal_in(response)
    try:
        return call.parse(response.content)
    except ValidationError as error:
        raise ApiError(_foreign(response)) from error


def refusal_in(response: httpx.Response) -> ApiError:
    try:
        problem = Problem.model_validate_json(response.content)
    except ValidationError:
        problem = _foreign(response)
    retry_after = response.headers.get("Retry-After", "")
    return ApiError(problem, float(retry_after) if retry_after.isdecimal() else None)


def _foreign(response: httpx.Response) -> Problem:
    """A proxy answered, or another program did."""
    status, title = response.status_code, response.reason_phrase
    detail = f"{response.url} answered {status} {title}, and not as Boostyard does."
    return Problem(title=title, status=status, code="unexpected_answer", detail=detail)
