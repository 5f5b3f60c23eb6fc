"""The shapes of a reply."""

import json
from http.client import responses

from aiohttp.web import Response


class Refusal(Exception):
    """A request is answered with an error status and this text."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


def json_reply(value: object, status: int = 200) -> Response:
    return Response(status=status, body=json.dumps(value).encode(), content_type="application/json")


def error_reply(status: int, text: str, style: str) -> Response:
    """`style` is html, empty, or the JSON key that holds the text."""
    if style == "empty":
        return Response(status=status)
    if style == "html":
        title = f"{status} {responses.get(status, '')}"
        page = f"<html><body>\n<h1>{title}</h1>\n{text}\n</body></html>\n"
        return Response(status=status, text=page, content_type="text/html")
    return json_reply({style: text, "statusCode": status}, status)
