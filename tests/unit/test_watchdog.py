"""The watchdog beats only while the daemon serves."""

import asyncio
import os
import socket
import threading

import pytest

from slingshot.daemon import systemd
from slingshot.daemon.watchdog import Watchdog


@pytest.fixture
def beats(monkeypatch):
    heard = []
    monkeypatch.setattr(systemd, "notify", heard.append)
    return heard


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


async def check_silent(beats, caplog, fault):
    await until(lambda: fault in caplog.text)
    beats.clear()
    await until(lambda: caplog.text.count(fault) >= 4)
    assert not beats


def test_a_stuck_request_stops_the_beat_until_it_returns(beats, caplog):
    unstuck = threading.Event()
    watchdog = Watchdog(lambda *_: unstuck.wait(60), period=0.04)

    async def scenario(listener):
        beating = asyncio.create_task(watchdog.beat(listener))
        await until(lambda: beats)
        threading.Thread(target=watchdog, args=(0, {}, 0)).start()
        await check_silent(beats, caplog, "has been stuck")
        unstuck.set()
        await until(lambda: beats)
        listener.shutdown(socket.SHUT_RDWR)
        await check_silent(beats, caplog, "no longer listens")
        beating.cancel()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        asyncio.run(scenario(listener))


@pytest.mark.parametrize(
    ("usec", "is_ours", "seconds"), [("60000000", True, 60), ("1", False, 0), ("soon", True, 0)]
)
def test_only_a_period_meant_for_this_process_counts(monkeypatch, usec, is_ours, seconds):
    monkeypatch.setenv("WATCHDOG_USEC", usec)
    monkeypatch.setenv("WATCHDOG_PID", str(os.getpid() if is_ours else os.getppid()))
    assert systemd.watchdog_seconds() == seconds
