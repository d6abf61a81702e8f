"""The house: imports run one way, and few modules know the backend."""

import ast
import re

from helpers import ROOT

STOREYS = [
    ("_utils", "saved_models"),
    ("_kernels",),
    ("routing",),
    ("layers", "losses", "spec"),
    ("preprocessing",),
    ("models", "data", "compat"),
    ("inference",),
    ("evaluation", "serving"),
    ("training",),
    ("_cli",),
]
STOREY = {name: level for level, names in enumerate(STOREYS) for name in names}
KNOW_THE_BACKEND = ("_kernels/", "serving/", "data/sources/catalog.py", "training/devices.py")
SOURCES = {
    path.relative_to(ROOT).as_posix().removeprefix("keras_capsules/"): path.read_text("utf-8")
    for folder in ("keras_capsules", "models", "training")
    for path in (ROOT / folder).rglob("*.py")
}


def imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_run_one_way():
    assert {name for name in SOURCES if "/" not in name} == {
        "__init__.py",
        "__main__.py",
        "_registration.py",
        "compat.py",
        "losses.py",
        "spec.py",
    }
    for name, source in SOURCES.items():
        own = STOREY.get(name.split("/")[0].removesuffix(".py"))
        used = {path.split(".")[1] for path in imports(source) if path.startswith("keras_capsules.")} - {"__version__"}
        assert own is None or all(STOREY[part] <= own for part in used), f"{name} imports {used}"


def test_few_modules_know_the_backend():
    for name, source in SOURCES.items():
        used = {path.split(".")[0] for path in imports(source)}
        assert name.startswith(KNOW_THE_BACKEND) or not used & {"tensorflow", "jax", "torch"}, name


def test_no_private_keras_and_no_mocks():
    assert not [name for name, source in SOURCES.items() if re.search(r"keras\.src|_flatten_layers|\bmock\b", source)]
