"""A simulator as a process of its own, steered through HTTP on a Unix socket."""

import asyncio
import fcntl
import http.client
import json
import os
import resource
import signal
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from aiohttp import web

from slingshot.sim.controls import Controls, perform
from slingshot.sim.listener import new_loop
from slingshot.sim.options import Options, SimulatorError
from slingshot.sim.replies import json_reply

SOCKET_NAME = "control.sock"

Prepare = Callable[[Controls], Awaitable[None]]


def serve(directory: Path, options: Options, prepare: Prepare) -> None:
    """Await `prepare` once the control socket answers, then run until SIGTERM or SIGINT."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    directory.mkdir(parents=True, exist_ok=True)
    with _opened(directory) as descriptor, asyncio.Runner(loop_factory=new_loop) as runner:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SimulatorError(
                f"another simulator is running in {directory}; stop it or name another directory"
            ) from None
        runner.run(_run(Controls(directory, options), _socket_path(descriptor), prepare))


async def _run(controls: Controls, path: Path, prepare: Prepare) -> None:
    loop = asyncio.get_running_loop()
    ended = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, ended.set)
    path.unlink(missing_ok=True)
    bound = socket.socket(socket.AF_UNIX)
    bound.bind(str(path))
    path.chmod(0o600)  # before it listens: the socket hands out session tokens
    http_server = web.Server(partial(_control, controls), access_log=None)
    server = await loop.create_unix_server(http_server, sock=bound)
    try:
        await prepare(controls)
        await ended.wait()
    finally:
        server.close()
        path.unlink(missing_ok=True)
        await controls.stop()


async def _control(controls: Controls, request: web.BaseRequest) -> web.Response:
    try:
        arguments = json.loads(await request.content.read() or b"{}")
    except ValueError:
        arguments = None
    try:
        if not isinstance(arguments, dict):
            raise SimulatorError("the body must be a JSON object of arguments")
        return json_reply(await perform(controls, request.path.strip("/"), arguments))
    except (SimulatorError, OSError) as error:
        return json_reply({"error": str(error)}, 400)


def call(directory: Path, operation: str, arguments: dict[str, Any]) -> Any:
    """Perform an operation in the simulator process that runs in `directory`."""
    try:
        with _opened(directory) as descriptor, closing(http.client.HTTPConnection("sim")) as client:
            client.sock = socket.socket(socket.AF_UNIX)
            client.sock.settimeout(60)
            client.sock.connect(str(_socket_path(descriptor)))
            client.request("POST", f"/{operation}", json.dumps(arguments))
            reply = client.getresponse()
            result = json.load(reply)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise SimulatorError(f"the simulator in {directory} does not answer: {error}") from None
    if reply.status != 200:
        raise SimulatorError(result["error"])
    return result


@contextmanager
def _opened(directory: Path) -> Iterator[int]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _socket_path(directory_descriptor: int) -> Path:
    # A socket's path holds 107 bytes. This one fits however deep the directory is.
    return Path(f"/proc/self/fd/{directory_descriptor}/{SOCKET_NAME}")
