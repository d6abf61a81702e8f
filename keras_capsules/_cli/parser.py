"""The commands' arguments."""

import argparse
import dataclasses
from collections.abc import Sequence
from typing import Any, NoReturn

from keras_capsules import __version__
from keras_capsules.training.config.settings import Settings

MODEL_HELP = "a .keras file, a run folder or a pretrained name"
UNKNOWN_HELP = "out-of-distribution images, to measure how well the model rejects them"
TRAINING_HELP = "also score the training images; the score is then too high"
DATA_HELP = "labelled images: a folder of class folders, a CSV, Parquet, arrays, a .zip or a TensorFlow Datasets name"
RECIPE_HELP = "settings in TOML; flags override them"
METAVARS = {int: "N", float: "NUMBER", str: "VALUE"}
_ACTIONS: dict[type, dict[str, Any]] = {
    bool: {"action": argparse.BooleanOptionalAction},
    list: {"action": "append", "metavar": "GLOB"},
}
READING = (
    *("class_names", "file_column", "label_column", "label_separator", "images", "reading", "skip_unreadable"),
    *("group_column", "group_pattern", "exclude", "label_pattern"),
)

COMMON = (
    "data",
    "quality",
    "model",
    "epochs",
    "image_size",
    "test_fraction",
    "group_pattern",
    "from_model",
    "backbone",
)
EXAMPLES = """examples:
  keras-capsules train --data photos --out run           pick a model for the data, and train it
  keras-capsules train --data photos --test-fraction 0.2 also hold out a fifth for a test score
  keras-capsules train --data photos --model dl_capsnet  train one architecture from scratch
  keras-capsules train --recipe capsnext_mnist           repeat a packaged recipe"""


class Parser(argparse.ArgumentParser):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(allow_abbrev=False, **kwargs)  # a later flag must not break a script's abbreviation

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See {self.prog} --help.\n")


def _add_settings(
    parser: argparse.ArgumentParser, only: Sequence[str] = (), without: Sequence[str] = (), into: Any = None
) -> None:
    groups: dict[str, Any] = {}
    for field in dataclasses.fields(Settings):
        if field.name in without or only and field.name not in only:
            continue
        title, parse, text = (field.metadata[key] for key in ("group", "parse", "help"))
        if title not in groups:
            groups[title] = into or parser.add_argument_group(title)
        flag = "--from" if field.name == "from_model" else f"--{field.name.replace('_', '-')}"
        kind = _ACTIONS.get(parse) or {"type": parse, "metavar": METAVARS[parse]}
        default = "" if field.default is None else f" [{field.default}]"
        groups[title].add_argument(flag, dest=field.name, help=text.replace("%", "%%") + default, **kind)


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="keras-capsules", description="Train, score, inspect and export capsule networks.")
    parser.add_argument("--version", action="version", version=f"keras-capsules {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def general_options(sub: Any, imports: bool = True, prints_json: bool = True) -> None:
        if imports:
            text = "first import this module or .py file, which registers your own routing, squash or layers"
            sub.add_argument("--import", dest="imports", action="append", default=[], metavar="MODULE", help=text)
        if prints_json:
            sub.add_argument("--json", action="store_true", help="print the result as JSON")

    def command(name: str, text: str, takes_model: bool = True, prints_json: bool = True) -> Any:
        sub = commands.add_parser(name, help=text, description=text)
        if takes_model:
            sub.add_argument("model", metavar="MODEL", help=MODEL_HELP)
        general_options(sub, name not in ("zoo", "info"), prints_json)
        return sub

    def run_options(sub: Any, out: str) -> None:
        sub.add_argument(
            "--overwrite", action="store_true", help="replace the run that is there, once the new one is finished"
        )
        sub.add_argument("--out", default=out, metavar="DIR", help=f"the folder to write, or to resume [{out}]")

    text = "train a model; the same command resumes it"
    layout = {"usage": "%(prog)s --data SOURCE [options]", "formatter_class": argparse.RawDescriptionHelpFormatter}
    whole = commands.add_parser("train", help=text, description=f"{text}\n\n{EXAMPLES}", add_help=False, **layout)  # type: ignore[arg-type]
    _add_settings(whole, COMMON, into=(common := whole.add_argument_group("most used")))
    run_options(common, "run")
    train = whole.add_argument_group("the run")
    train.add_argument("-h", "--help", action="help", help="show this help")
    general_options(train)
    train.add_argument("--recipe", metavar="NAME_OR_FILE", help=RECIPE_HELP)
    train.add_argument("--show-input", nargs="?", const=True, metavar="DIR", help="save images as the model sees them")
    train.add_argument("--tensorboard", action="store_true", help="log to DIR/tensorboard (needs tensorboard)")
    train.add_argument("--devices", choices=("one", "all"), default="one", help="one GPU, or all of this machine [one]")
    train.add_argument(
        "--distributed", action="store_true", help="join a Slurm or Open MPI job; needs KERAS_BACKEND=jax"
    )
    _add_settings(whole, without=COMMON)

    data = command("data", "show how a data set is read, without training", False)
    data.add_argument("data", metavar="SOURCE", help=DATA_HELP)
    data.add_argument("--out", metavar="DIR_OR_PNG", help="save a contact sheet of each class")
    _add_settings(data, (*READING, "image_size", "prepare", "window"))

    evaluate = command("evaluate", "score a model on the test split, or else on the inputs that its run held out")
    evaluate.add_argument("--data", required=True, metavar="SOURCE", help=DATA_HELP)
    evaluate.add_argument("--robustness", action="store_true", help="also under affine changes, and without routing")
    evaluate.add_argument("--unknown", metavar="SOURCE", help=UNKNOWN_HELP)
    evaluate.add_argument("--include-training", action="store_true", help=TRAINING_HELP)
    _add_settings(evaluate, (*READING, "protocol"))

    calibrate = command(
        "calibrate", "fit a model's probabilities, its detection of unknown inputs, and a threshold", prints_json=False
    )
    calibrate.add_argument(
        "--data",
        required=True,
        metavar="SOURCE",
        help="labelled images that the model has not trained on, or with --sensitivity has cross-validated",
    )
    calibrate.add_argument("--out", metavar="FILE", help="the .keras file to write; by default MODEL is changed")
    calibrate.add_argument(
        "--sensitivity",
        action="append",
        metavar="CLASS=SHARE",
        help="store a threshold that finds this share of a class, as in malignant=0.95; none removes it",
    )
    _add_settings(calibrate, (*READING, "validation_fraction"))

    predict = command("predict", "label image files")
    predict.add_argument(
        "paths", nargs="+", metavar="IMAGE_OR_FOLDER", help="images, scans, files of recordings, or folders of them"
    )
    predict.add_argument("--top-k", type=int, metavar="K", help="list the K best classes")
    predict.add_argument(
        "--csv", nargs="?", const="-", metavar="FILE", help="every score and probability, to FILE or the screen"
    )
    predict.add_argument("--show-input", nargs="?", const="model-input", metavar="DIR", help="save what the model saw")
    predict.add_argument("--explain", metavar="DIR", help="save each input beside the places that gave its label")
    predict.add_argument("--embeddings", metavar="FILE.npy", help="save a feature vector for each row")
    predict.add_argument("--separate", metavar="DIR", help="name the two objects in each image, and draw each alone")

    export = command("export", "write a model for TF Serving, LiteRT or ONNX Runtime", prints_json=False)
    export.add_argument("directory", metavar="DIR", help="the folder to write")
    export.add_argument(
        "--format", default="saved_model", metavar="FORMAT", help="saved_model, litert or onnx [saved_model]"
    )
    export.add_argument("--int8", action="store_true", help="quantize for LiteRT; it needs --data")
    export.add_argument(
        "--data", metavar="SOURCE", help="labelled images, to set int8's ranges and to measure its accuracy"
    )
    export.add_argument(
        "--with-preparation",
        action=argparse.BooleanOptionalAction,
        help="take RGB images, and preprocess them as predict does [on for a model that crops to its subject]",
    )
    export.add_argument(
        "--dynamic-batch", action="store_true", help="LiteRT: let the batch size vary; GPUs refuse that"
    )
    export.add_argument("--for-avx2", action="store_true", help="SavedModel: for oneDNN on a CPU without AVX-512")
    export.add_argument(
        "--picture-size", metavar="SIZE", help="the canvas of --with-preparation: SIZE or HEIGHTxWIDTH [256]"
    )
    _add_settings(export, READING)

    serve = command("serve", "try a model in a browser, and call it with TF Serving's REST API", False, False)
    serve.add_argument(
        "model", metavar="MODEL", help="a .keras file, a run folder, an export's folder or a pretrained name"
    )
    serve.add_argument(
        "--host", default="127.0.0.1", help="the address to listen on; there is no authentication [127.0.0.1]"
    )
    serve.add_argument("--port", type=int, default=8501, help="0 picks a free one [8501]")

    inspect = command("inspect", "summarize a model; with --data and --out, write a report", prints_json=False)
    inspect.add_argument("--data", metavar="SOURCE", help=DATA_HELP)
    inspect.add_argument("--out", metavar="DIR", help="the folder for index.html")
    inspect.add_argument("--unknown", metavar="SOURCE", help=UNKNOWN_HELP)
    inspect.add_argument("--include-training", action="store_true", help=TRAINING_HELP)
    _add_settings(inspect, READING)

    compare = command("compare", "train several models on the same splits or folds, and test their differences", False)
    run_options(compare, "comparison")
    compare.add_argument("--recipe", metavar="NAME_OR_FILE", help=RECIPE_HELP)
    compare.add_argument(
        "--models",
        nargs="+",
        metavar="NAME[:KEY=VALUE...]",
        help="auto, probe, architectures, pretrained names or .keras files, each with its own settings, such as "
        "capsnet:width=0.5; the others are tested against the first [auto probe cnn]",
    )
    compare.add_argument("--folds", type=int, metavar="K", help="cross-validate, so that every input is scored once")
    compare.add_argument("--seeds", metavar="N_OR_LIST", help="how many seeds, or which: 0,1,2 [3, or with --folds 1]")
    compare.add_argument(
        "--format", choices=("markdown", "latex"), default="markdown", help="the printed table's format [markdown]"
    )
    _add_settings(compare, without=("model",))

    command("zoo", "list the pretrained models", False)
    command("info", "print the versions, the backend, the devices and the routing kernel, for bug reports", False)
    return parser
