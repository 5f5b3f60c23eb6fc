"""What several test files share belongs in tests/support."""

import ast
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                yield f"{getattr(node, 'module', None) or ''}.{alias.name}"


def test_nothing_imports_a_test_file():
    files = [*CHECKOUT.glob("tests/**/*.py"), *CHECKOUT.glob("bench/*.py")]
    test_modules = {path.stem for path in files if path.name.startswith("test_")}
    assert Path(__file__).stem in test_modules
    offences = [
        (path.name, name)
        for path in files
        for name in imported_names(path)
        if test_modules & set(name.split("."))
    ]
    assert offences == []
