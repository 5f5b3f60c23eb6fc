"""Builds the programs in this folder, with sanitizers that abort at the first fault."""

import subprocess
from pathlib import Path

HERE = Path(__file__).parent
CLIENT = HERE.parents[1] / "csrc/client"
COMMON = HERE.parents[1] / "csrc/common"
SPANK = HERE.parents[1] / "csrc/spank"

_FLAGS = ["-std=gnu11", "-D_GNU_SOURCE", "-g", "-O1", "-Wall", "-Wextra", "-Werror", "-pthread"]
_SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def compile_program(folder, name, *arguments, compiler="gcc"):
    program = folder / name
    sources = [HERE / f"{name}.c", *sorted(CLIENT.glob("*.c"))]
    includes = [f"-I{part}" for part in (CLIENT, COMMON, SPANK)]
    command = [compiler, *_FLAGS, *_SANITIZERS, *includes, *sources]
    subprocess.run([*command, *arguments, "-ldl", "-o", program], check=True)
    return program
