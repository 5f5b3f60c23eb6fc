"""Describes `slingshot._native` to cffi. setup.py runs this from the project's root."""

import re
from pathlib import Path

from cffi import FFI

HERE = Path("csrc/native")
MODULES = ["rest", "slots", "credential", "sealed"]
LOADER = Path("csrc/client/libraries")  # of libmunge and libsodium, shared with the C client

ffibuilder = FFI()
for module in MODULES:
    # The headers hold only what cffi can read, so no declaration is written twice.
    ffibuilder.cdef(re.sub(r"(?m)^#.*$", "", (HERE / f"{module}.h").read_text()))
ffibuilder.set_source(
    "slingshot._native",
    "".join(f'#include "{module}.h"\n' for module in MODULES),
    sources=[*(str(HERE / f"{module}.c") for module in MODULES), f"{LOADER}.c"],
    depends=[*(str(HERE / f"{module}.h") for module in MODULES), f"{LOADER}.h"],
    include_dirs=[str(HERE)],
    libraries=["curl", "dl", "pthread"],
    extra_compile_args=["-Wall", "-Wextra"],
)
