"""The package's structure: imports run one way, few modules know the backend, and none reaches into another."""

import ast
import graphlib
import re

import pytest
from helpers import ROOT

# A part imports only from its own level and from those before it.
LEVELS = [
    ("_utils", "saved_models"),
    ("_kernels",),
    ("routing",),
    ("layers", "losses", "seen", "spec"),
    ("preprocessing",),
    ("models", "data", "compat"),
    ("inference",),
    ("evaluation", "serving"),
    ("training",),
    ("comparison", "classifier"),
    ("_registration",),
    ("_cli",),
    ("__init__", "__main__"),
]
LEVEL = {part: level for level, parts in enumerate(LEVELS) for part in parts}
UPWARD = ("models/capsule_model.py", "keras_capsules.training.plain_fit")  # Keras makes `fit` a method of the model
# What a sub-package does not import.
APART = {
    "preprocessing/kinds": ("preprocessing.preprocessor", "preprocessing.decoding"),
    "data/formats": ("data.splits", "data.dataset", "data.loading"),
    "data/formats/arrays": ("data.formats.table", "data.formats.folders"),
    "data/splits": ("data.formats", "data.loading"),
    "models/architectures": ("models.zoo", "models.backbones.hub"),
    "models/backbones": ("models.head", "models.map_head"),
    **dict.fromkeys(("training/config", "training/loop", "training/runs"), ("training.fitting", "training.jobs")),
}
KNOW_THE_BACKEND = ("_kernels/", "serving/", "data/formats/catalog.py", "training/loop/devices.py")
SOURCES = {
    path.relative_to(ROOT).as_posix().removeprefix("keras_capsules/"): path.read_text("utf-8")
    for folder in ("keras_capsules", "models", "training")
    for path in (ROOT / folder).rglob("*.py")
}
TREES = {name: ast.parse(source) for name, source in SOURCES.items()}
A_MODEL = re.compile(r"(\w+[._])?(model|member|teacher|start|network)")
SPEC_ATTRIBUTES = {"spec", "class_names", "value_range", "preparation", "multi_label", "calibration", "decoder"}


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def probes(tree):
    """Calls of `getattr` and `hasattr` on a model, or for a field of a spec."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr"):
            owner, attribute = (ast.unparse(argument).strip("'") for argument in node.args[:2])
            if A_MODEL.fullmatch(owner) or attribute in SPEC_ATTRIBUTES:
                yield ast.unparse(node)


def foreign_private_names(tree):
    """Private names that a module imports from ours, or uses on an object without defining them itself."""
    for path in imports(tree):
        if path.startswith("keras_capsules.") and is_private(name := path.split(".")[-1]) and name not in LEVEL:
            yield path
    nodes = list(ast.walk(tree))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute) and is_private(node.attr)]
    on_self = [node for node in attributes if ast.unparse(node.value) in ("self", "cls", "super()")]
    defined = {node.attr for node in on_self} | {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    defined |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    defined |= {"_asdict", "_replace", "_fields", "_field_defaults"}  # public, in a named tuple
    yield from (ast.unparse(node) for node in attributes if node.attr not in defined)


def test_imports_run_one_way():
    uses = {}
    for name, tree in TREES.items():
        part = name.split("/")[0].removesuffix(".py")
        paths = (path for path in imports(tree) if path.startswith("keras_capsules.") and (name, path) != UPWARD)
        used = {path.split(".")[1] for path in paths} - {"__version__"}
        assert part in LEVEL, f"give {part} a level"
        assert not [other for other in used if LEVEL[other] > LEVEL[part]], name
        uses.setdefault(part, set()).update(used - {part})
    graphlib.TopologicalSorter(uses).prepare()  # raises if parts of one level import each other


@pytest.mark.parametrize(("package", "others"), APART.items())
def test_sub_packages_keep_their_order(package, others):
    names = [name for name in TREES if name.startswith(f"{package}/")]
    forbidden = tuple(f"keras_capsules.{other}." for other in others)
    assert names and not [name for name in names if any(path.startswith(forbidden) for path in imports(TREES[name]))]


def test_only_the_migrations_know_of_earlier_formats():
    compared = re.compile(r"""(\["format"\]|version) (==|>|<) 1\b""")
    assert {name.split("/")[-1] for name, source in SOURCES.items() if compared.search(source)} == {"migrations.py"}


def test_few_modules_know_the_backend():
    for name, tree in TREES.items():
        used = {path.split(".")[0] for path in imports(tree)}
        assert name.startswith(KNOW_THE_BACKEND) or not used & {"tensorflow", "jax", "torch"}, name


def test_no_private_keras_and_no_mocks():
    assert not [name for name, source in SOURCES.items() if re.search(r"keras\.src|_flatten_layers|\bmock\b", source)]


def test_only_spec_of_probes_a_model():
    found = [f"{name}: {call}" for name, tree in TREES.items() if name != "spec.py" for call in probes(tree)]
    assert not found, "\n".join(["ask spec_of or models/anatomy.py", *found])


def test_no_module_uses_anothers_private_names():
    trees = {name: tree for name, tree in TREES.items() if name != "_utils/internals.py"}
    found = [f"{name}: {use}" for name, tree in trees.items() for use in foreign_private_names(tree)]
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    ("check", "source"),
    [
        (probes, "getattr(self.model, 'angles', None)"),
        (probes, "hasattr(x, 'class_names')"),
        (foreign_private_names, "from keras_capsules.losses import _helper"),
        (foreign_private_names, "split._rows"),
    ],
)
def test_the_checks_find_what_they_look_for(check, source):
    assert len(list(check(ast.parse(source)))) == 1
