"""Reads a daemon's metrics."""

from contextlib import closing
from http.client import HTTPConnection


def get(port, path, method="GET"):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request(method, path)
        with connection.getresponse() as response:
            return response.status, response.read().decode()


def exposition(port):
    return get(port, "/metrics")[1]


def scrape(port):
    rows = (line.rpartition(" ") for line in exposition(port).splitlines() if line[0] != "#")
    return {series: float(value) for series, _, value in rows}
