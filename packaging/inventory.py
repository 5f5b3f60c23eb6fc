"""Lists other projects' code in a package, from what each installed library says of itself."""

import json
from collections.abc import Iterator
from importlib.metadata import Distribution
from pathlib import Path

FILE_NAME = "BUNDLED.txt"
NOTHING = """\
This package bundles no library. Its programs use the system's C library, and load the system's
libmunge or libsodium when they need it.
"""
_UNKNOWN = "licence not stated"
# Wheels carry these without naming their licences. Each key is how a library's name begins.
_NATIVE_LICENCES = {
    ("libbrotli", "libng", "libpsl", "libsfparse"): "MIT",
    ("libcom_err", "libgssapi_krb5", "libk5crypto", "libkrb5"): "MIT",
    ("libcrypto", "libssl", "openssl"): "Apache-2.0",
    ("libcurl",): "curl",
    ("libidn2", "libunistring"): "LGPL-3.0-or-later OR GPL-2.0-or-later",
    ("libssh2",): "BSD-3-Clause",
}
_INTRODUCTION = """\
This package bundles the libraries below, in {folder}.
The system's updates do not reach them. Paths are relative to that folder.

Versions and licences are those that each library's own metadata gives or, for a native library that
has none, its project's. A wheel may lack the licence texts of its native libraries, and a compiled
file may have code linked in that is not declared, as cffi's has libffi.
"""


def libraries_in(bundle: Path) -> list[Distribution]:
    found = Distribution.discover(path=[str(bundle)])
    others = [library for library in found if library.name != "slurm-slingshot"]
    return sorted(others, key=lambda library: library.name.lower())


def describe(bundle: Path, folder: str, reports: dict[str, str]) -> str:
    """`reports` has, by a library's name, what it says of its native libraries when it runs."""
    lines = [_INTRODUCTION.format(folder=folder)]
    for library in libraries_in(bundle):
        lines.append(f"{library.name} {library.version}: {_licence(library)}")
        lines += [f"    {detail}" for detail in _details(library)]
        if library.name in reports:
            lines.append(f"    runs with, its own or the system's: {reports[library.name]}")
        lines.append("")
    return "\n".join(lines)


def _licence(library: Distribution) -> str:
    """From the newest field that has it. The oldest may hold the licence's whole text."""
    fields = library.metadata
    classifiers = fields.get_all("Classifier", [])
    names = [
        *fields.get_all("License-Expression", []),
        *(text for text in fields.get_all("License", []) if "\n" not in text),
        *(text.rpartition(" :: ")[2] for text in classifiers if text.startswith("License ::")),
    ]
    return names[0] if names else _UNKNOWN


def _native_licence(name: str) -> str:
    known = (licence for starts, licence in _NATIVE_LICENCES.items() if name.startswith(starts))
    return next(known, _UNKNOWN)


def _details(library: Distribution) -> Iterator[str]:
    for file in sorted(library.files or []):
        if file.parts[0].endswith(".dist-info"):
            if file.parts[1] == "licenses" or file.name.startswith(("LICEN", "COPYING", "NOTICE")):
                yield f"licence text: {file}"
            elif file.parts[1] == "sboms" and file.suffix == ".json":
                yield from _components(file.read_text())
        elif file.parts[0].endswith(".libs"):
            yield f"native library: {file}: {_native_licence(file.name)}"
        elif file.suffix == ".so":
            yield f"compiled file: {file}"


def _components(bill: str) -> Iterator[str]:
    """Those of a CycloneDX bill of materials, but for the tools that only built the wheel."""
    for part in json.loads(bill).get("components", []):
        if part.get("scope") != "excluded":
            terms = [each.get("license", each) for each in part.get("licenses", [])]
            names = [t.get("expression") or t.get("id") or t.get("name", "") for t in terms]
            kind = "Rust crate" if part.get("purl", "").startswith("pkg:cargo/") else "component"
            version = part.get("version", "(version not stated)")
            licence = ", ".join(names) or _native_licence(part["name"])
            yield f"{kind}: {part['name']} {version}: {licence}"
