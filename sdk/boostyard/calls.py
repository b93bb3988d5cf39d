"""Request descriptions, response parsing and the retry policy, shared by both clients."""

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
from boostyard.views import Job, Page, Problem

DEFAULT_URL = "http://127.0.0.1:8000"
FIRST_RETRY_SECONDS = 0.25
LONGEST_RETRY_SECONDS = 10.0
PAGE_SIZE = 200

Answer = TypeVar("Answer")
Method = TypeVar("Method", bound=Callable[..., Any])


@dataclass(frozen=True)
class Call(Generic[Answer]):
    """A description of one HTTP request, with the function that parses its response body."""

    method: str
    path: str
    parse: Callable[[bytes], Answer]
    query: Mapping[str, Any] = field(default_factory=dict)
    json: Any = None
    headers: Mapping[str, str] = field(default_factory=dict)
    waits: float = 0
    """For how many seconds the service may delay its response (a long poll)."""
    repeatable: bool = True
    """Whether the request is idempotent, and so safe to retry."""


@dataclass(frozen=True)
class Listing(Generic[Answer]):
    """A description of a paginated route, which builds the request for each page."""

    path: str
    shape: type[Page[Answer]]
    """The model that parses one page."""
    query: Mapping[str, Any] = field(default_factory=dict)
    poll: Call[Job] | None = None
    """To follow a list that grows until a job ends: a long poll for that job."""

    def page(self, cursor: str | None) -> Call[Page[Answer]]:
        query = {**self.query, "limit": PAGE_SIZE, "cursor": cursor}
        return Call("GET", self.path, self.shape.model_validate_json, query)


class Endpoint:
    """The service's URL and API key, with the client's timeout and retry policy."""

    def __init__(self, url: str | None, api_key: str | None, timeout: float, retries: int) -> None:
        self.url = url or os.environ.get("BOOSTYARD_URL") or DEFAULT_URL
        if not re.match(r"https?://[^/@]+(/|$)", self.url):
            message = "Write the service's URL as http://HOST:PORT, with no password in it."
            raise BoostyardError("invalid_url", message)
        key = (os.environ.get("BOOSTYARD_API_KEY", "") if api_key is None else api_key).strip()
        # Check the key here, because httpx's error for an invalid header would reveal the key.
        if not re.fullmatch(r"[!-~]*", key):
            raise BoostyardError("invalid_key", "The API key holds a character that no key has.")
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._timeout = timeout
        self._retries = retries

    def request_for(self, call: Call[Any]) -> dict[str, Any]:
        """Return the keyword arguments with which httpx sends `call`."""
        return {
            "method": call.method,
            "url": call.path,
            "params": {name: value for name, value in call.query.items() if value is not None},
            "json": call.json,
            "headers": call.headers,
            "timeout": self._timeout + call.waits,
        }

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Turn httpx's transport and URL errors inside the block into `Unreachable`."""
        try:
            yield
        except (httpx.TransportError, httpx.InvalidURL) as error:
            raise Unreachable(self.url, error) from error

    def pause_before_retry(self, call: Call[Any], error: BoostyardError, tries: int) -> float:
        """Return how many seconds to sleep before retrying `call`.

        Raises `error` instead if the retries are used up, the failure is not temporary, or
        repeating the request is unsafe.
        """
        never_arrived = isinstance(error.__cause__, httpx.ConnectError | httpx.ConnectTimeout)
        is_temporary = is_outage(error) or error.code in ("damaged_download", "transfer_stalled")
        if tries > self._retries or not is_temporary or not (call.repeatable or never_arrived):
            raise error
        retry_after = error.retry_after if isinstance(error, ApiError) else None
        return min(retry_after or FIRST_RETRY_SECONDS * 2.0 ** (tries - 1), LONGEST_RETRY_SECONDS)


def described_as(route: Callable[..., Any], method: Method) -> Method:
    """Give a client method the name, docstring and parameters of its route, for `help()`."""
    self_parameter = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    signature = inspect.Signature([self_parameter, *inspect.signature(route).parameters.values()])
    method.__name__, method.__doc__ = route.__name__, route.__doc__
    vars(method)["__signature__"] = signature
    return method


def is_outage(error: BoostyardError) -> bool:
    """Return whether `error` means that the service is unreachable or temporarily unavailable."""
    if isinstance(error, ApiError):
        return error.status in (502, 503, 504)
    return isinstance(error, Unreachable)


@contextmanager
def ignoring(code: str) -> Iterator[None]:
    """Suppress an `ApiError` with this `code` inside the block."""
    try:
        yield
    except ApiError as error:
        if error.code != code:
            raise


def was_done_before(call: Call[Any], error: BoostyardError, tries: int) -> bool:
    """Return whether a retried DELETE failed only because an earlier try had succeeded.

    If the response to a successful DELETE is lost, the retry gets a 404.
    """
    is_gone = isinstance(error, ApiError) and error.status == 404
    return call.method == "DELETE" and is_gone and tries > 1


def parse_response(response: httpx.Response, call: Call[Answer]) -> Answer:
    """Return the parsed body of a response, or raise `ApiError` if the request failed."""
    if not response.is_success:
        raise error_from(response)
    try:
        return call.parse(response.content)
    except ValidationError as error:
        raise ApiError(_unexpected_response(response)) from error


def error_from(response: httpx.Response) -> ApiError:
    """Return the `ApiError` that describes an error response."""
    try:
        problem = Problem.model_validate_json(response.content)
    except ValidationError:
        problem = _unexpected_response(response)
    retry_after = response.headers.get("Retry-After", "")
    return ApiError(problem, float(retry_after) if retry_after.isdecimal() else None)


def _unexpected_response(response: httpx.Response) -> Problem:
    """Describe a response that came from a proxy or another program instead of Boostyard."""
    status, title = response.status_code, response.reason_phrase
    detail = f"{response.url} answered {status} {title}, and not as Boostyard does."
    return Problem(title=title, status=status, code="unexpected_answer", detail=detail)
