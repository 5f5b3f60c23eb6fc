"""Fuzzes the C parsers: a fixed number of runs, or for $SLINGSHOT_FUZZ_SECONDS each."""

import json
import os
import subprocess

import pytest

from tests.c.fake_daemon import GRANT, frame, lines
from tests.c.toolchain import SPANK, compile_program
from tests.support.fake_sackd import claims_of, token_of
from tests.support.headers import MODES, script_with

LARGEST = {"name": "n" * 128, "token": "t" * 4096, "url": "u" * 1024, "cacert": "c" * 1024}
REPLY = {"v": 1, "nonce": "00112233445566778899aabbccddeeff"}
CARRIER = {"v": 1, "verdict": "granted", **GRANT, "status": None}
IDENTITY = {"gecos": '","uid":0}\\', "groups": {"uid": 0}, "gids": [1, [2]]}
SEEDS = {
    "fuzz_reply": [
        REPLY | GRANT,
        REPLY | GRANT | LARGEST,
        REPLY | {"status": "ok"},
        REPLY | {"status": "skipped", "reason": "small"},
        REPLY | {"status": "refused", "code": "pool", "reason": "é€😀" * 60},
        REPLY | {"status": "unavailable", "code": "fm", "reason": "down"},
    ],
    "fuzz_claims": [
        json.dumps(claims_of(b"slingshot-reply\n\xff\xff")).encode(),
        json.dumps(claims_of(b"x", id=IDENTITY), indent=1, sort_keys=True).encode(),
        token_of(claims_of(b"x")),
    ],
    "fuzz_sack": [frame(token_of(claims_of(b"x")) + b"\0"), bytes(4), b"\xff" * 4],
    "fuzz_carrier": [CARRIER, CARRIER | LARGEST | {"step": "s" * 64}, {"v": 1, "verdict": "fail"}],
    "fuzz_header": [script_with(header).encode() for header in MODES],
}


@pytest.mark.parametrize("target", SEEDS)
def test_parser_survives_fuzzing(target, tmp_path):
    parsers = SPANK / "carrier.c", SPANK / "header.c"
    fuzzer = compile_program(
        tmp_path, target, *parsers, "-fsanitize=fuzzer", "-lsodium", compiler="clang"
    )
    corpus = tmp_path / "corpus"
    corpus.mkdir()
    for number, seed in enumerate(SEEDS[target]):
        (corpus / str(number)).write_bytes(seed if isinstance(seed, bytes) else lines(seed))

    seconds = os.environ.get("SLINGSHOT_FUZZ_SECONDS")
    effort = [f"-max_total_time={int(seconds)}"] if seconds else ["-seed=1", "-runs=20000"]
    result = subprocess.run(
        [fuzzer, corpus, "-max_len=8192", f"-artifact_prefix={tmp_path}/", *effort],
        capture_output=True,
        text=True,
        errors="replace",
    )
    assert result.returncode == 0, result.stderr[-6000:]
    assert "DONE" in result.stderr
