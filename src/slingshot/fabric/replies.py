"""Reads the fabric manager's replies, trusting nothing in them."""

import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

from slingshot.errors import FabricError, FmFault
from slingshot.model import MAX_ID, Record
from slingshot.native.rest import FM_URL, Response
from slingshot.text import printable

MULTICASTS_PATH = "/fabric/collectives/multicasts"  # tasks call it, under fm_url
JOBS_PATH = "/fabric/collectives/jobs"

_IS_IT_THE_API = f"check that {FM_URL} leads to its API"
_TOKEN = re.compile(r"[ -~]{1,4096}")
_LABELLED_SECRET = re.compile(
    r"""(?i)((?:token|secret|passw(?:or)?d)\\?["']?\s*[:=]\s*\\?["']?"""
    r"""|\b(?:Bearer|Basic) (?=\S{12}))[^\s"'\\&,}]+"""
)
# A bare %, or an escape of what never needs one: a letter, a digit or one of -._~
_NOT_AN_ESCAPE = re.compile(r"(?i)%(?![0-9a-f]{2})|%(?:2[de]|3[0-9]|[46][^0]|5[0-9af]|7[0-9ae])")
_PAGE_PATH = re.compile(r"(?!.*(?:\.\.|%2[eE]|[\\#]))/(?!/)[!-~]{0,2048}")


def json_object(response: Response) -> dict[str, Any] | None:
    try:
        document = json.loads(response.body)
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) else None


def own_words(response: Response, secrets: Iterable[str]) -> str:
    """The server's explanation of an error, safe to show to a user."""
    document = json_object(response) or {}
    texts = (document.get(key) for key in ("message", "detail", "error_description", "error"))
    raw = re.sub(r"<[^<>]*>", " ", response.body[:8192].decode(errors="replace"))
    text = next((text for text in texts if text and isinstance(text, str)), raw)
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    return printable(_LABELLED_SECRET.sub(r"\1***", text[:8192]), 200)


def malformed(what: str, problem: str, remedy: str | None = None) -> FabricError:
    # The body is not quoted, because a good one would hold a token.
    problem = f"the fabric manager's {what} {problem}"
    return FabricError(problem, FmFault.BAD_REPLY, remedy=remedy, outage=False)


def read_record(name: str, response: Response) -> Record:
    document = json_object(response)
    if document is None:
        raise malformed("reply", "is not a JSON object", _IS_IT_THE_API)
    if document.get("jobID", name) != name:
        raise malformed("reply", "is about another job")
    steps = document.get("jobSteps") or {}
    if not isinstance(steps, dict) or not all(isinstance(v, list | None) for v in steps.values()):
        raise malformed("reply", "has a jobSteps that is not a map of lists")
    token, limit = document.get("sessionToken"), document.get("mcastLimit")
    return Record(
        name,
        limit if type(limit) is int and 0 < limit <= MAX_ID else 0,
        token if isinstance(token, str) and _TOKEN.fullmatch(token) else "",
        {step: addresses for step, addresses in steps.items() if addresses is not None},
    )


def read_page(response: Response, base_url: str) -> tuple[list[str], str | None]:
    """Returns the names on one page of the listing, and the path of the next page."""
    document = json_object(response) or {}
    links = document.get("documentLinks")
    if not isinstance(links, list) or not all(isinstance(link, str) for link in links):
        raise malformed("listing", "has no documentLinks that is a list of strings", _IS_IT_THE_API)
    prefix = f"{JOBS_PATH}/"
    names = [_name_in(link.partition(prefix)[2]) for link in links if prefix in link]
    following = document.get("nextPageLink")
    if following is None or following == "":
        return names, None
    path = following.removeprefix(base_url) if isinstance(following, str) else ""
    if not _PAGE_PATH.fullmatch(path):
        raise malformed("listing", "has a nextPageLink that leaves the configured URL")
    return names, path


def _name_in(segment: str) -> str:
    """A server may or may not escape its links, so only what escaping could produce is undone."""
    if "%" not in segment or _NOT_AN_ESCAPE.search(segment):
        return segment
    name = unquote(segment)
    return segment if "\N{REPLACEMENT CHARACTER}" in name else name
