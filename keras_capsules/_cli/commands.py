"""What each command calls, and how it prints the result. Each imports what it alone needs."""

import dataclasses
import importlib.util
import json
import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

import keras_capsules as kc
from keras_capsules._utils import files, outputs, tables
from keras_capsules._utils.log import note
from keras_capsules.inference import loaded, prediction_tables, thresholds
from keras_capsules.inference.predicting import UnreadableWarning
from keras_capsules.inference.run_reading import as_in_run
from keras_capsules.inference.scoring import usable
from keras_capsules.models.zoo import manifest, path_of, resolve
from keras_capsules.preprocessing.kinds.table import KINDS
from keras_capsules.training.config.settings import Settings, parse_size


def _settings(arguments: Namespace, *without: str) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(Settings) if field.name not in without)
    return {name: value for name in names if (value := vars(arguments).get(name)) is not None}


def _print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, ensure_ascii=False))


def _print_table(rows: Sequence[Sequence[Any]]) -> None:
    print(tables.plain(rows, header=False))


def _inputs(model: keras.Model) -> str:
    return KINDS[kc.spec_of(model).input_kind].plural


def train(arguments: Namespace) -> None:
    out, callbacks = Path(arguments.out).expanduser(), []
    if arguments.tensorboard:
        if not importlib.util.find_spec("tensorboard"):
            raise ImportError("--tensorboard needs TensorBoard: pip install tensorboard")
        callbacks.append(keras.callbacks.TensorBoard(str(out / "tensorboard"), write_graph=False))
    run = kc.training.train(
        arguments.recipe,
        out_dir=out,
        callbacks=callbacks,
        overwrite=arguments.overwrite,
        show_input=out if arguments.show_input is True else arguments.show_input,
        devices=arguments.devices,
        distributed=arguments.distributed,
        **_settings(arguments),
    )
    if arguments.json:
        return _print_json(run.metrics)
    for prefix, title in (("val", "Validation"), ("test", "Test")):
        if f"{prefix}_accuracy" in run.metrics:
            keys = ("accuracy", "accuracy_low", "accuracy_high", "balanced_accuracy", "count")
            line = "{} accuracy: {:.4f} (95% interval {:.4f} to {:.4f}; balanced {:.4f}) on {:,} {}"
            chosen = "fine-tuned backbone" if run.metrics.get("fine_tuned") else "epoch"
            line += f", which chose the {chosen}" * (prefix == "val" and kc.spec_of(run.model).seen.chose_epoch)
            if prefix == "val" and run.metrics.get("val_folds", 0) > 1:
                title, line = "Cross-validated", f"{line}, in {run.metrics['val_folds']} folds"
            print(line.format(title, *(run.metrics[f"{prefix}_{key}"] for key in keys), _inputs(run.model)))
    print(f"Model: {out / 'model.keras'}")


def data(arguments: Namespace) -> None:
    from keras_capsules._cli import data_command

    data_command.show(arguments.data, _settings(arguments, "data"), arguments.json, arguments.out)


def evaluate(arguments: Namespace) -> None:
    from keras_capsules.evaluation import score_tables

    options = as_in_run(arguments.model, arguments.data, _settings(arguments, "model", "data"))
    options |= {"robustness": arguments.robustness, "unknown": arguments.unknown}
    options |= {"include_training": arguments.include_training}
    result = kc.evaluate(model := usable(arguments.model), arguments.data, **options)
    scope = result["scope"]
    if arguments.json:
        note(f"Scored {scope}.")
        return _print_json(result)
    print(f"Scored {scope}: {result['count']:,} {_inputs(model)}. {score_tables.resampled(result)}")
    for rule in thresholds.rules(kc.spec_of(model)):
        print(rule)
    _print_table(score_tables.overall(result))
    robustness = [score_tables.robustness(result["robustness"])] if arguments.robustness else []
    for rows in (score_tables.classes(result["per_class"]), *robustness, *score_tables.trust(result).values()):
        print()
        _print_table(rows)


def _sensitivities(texts: Sequence[str] | None) -> dict[str, float] | None:
    if texts is None or list(texts) == ["none"]:
        return None if texts is None else {}
    targets = {}
    for text in texts:
        if not (parts := re.fullmatch(r"(.+?) *= *(\d*[.,]?\d+) *(%?)", text.strip())):
            raise ValueError(f"--sensitivity takes a class and a share, as in malignant=0.95, but was given {text!r}.")
        if parts[1] in targets:
            raise ValueError(f"--sensitivity names {parts[1]!r} twice.")
        targets[parts[1]] = float(parts[2].replace(",", ".")) / (100 if parts[3] else 1)
    return targets


def calibrate(arguments: Namespace) -> None:
    if (target := arguments.out or path_of(arguments.model)) is None:
        resolve(arguments.model)  # a mistyped name gets its own error
        raise ValueError(f"{arguments.model} is a pretrained model, which stays as it is. Name a new file with --out.")
    options, targets = _settings(arguments, "model", "data"), _sensitivities(arguments.sensitivity)
    model = kc.calibrate(arguments.model, arguments.data, out=arguments.out, sensitivity=targets, **options)
    assert model.calibration is not None
    print(f"Calibrated on {model.calibration['count']:,} {_inputs(model)}: {target}")
    for point, rule in zip(thresholds.of(model), thresholds.rules(model.spec)):
        print(rule)
        for key, value in (("sensitivity", point["sensitivity"]), ("specificity", point["specificity"])):
            print("{}: {:.1%} (95% interval {:.1%} to {:.1%})".format(key.title(), value, *point["intervals"][key]))


def predict(arguments: Namespace) -> int:
    if arguments.csv not in (None, "-") and not arguments.csv.lower().endswith(".csv"):
        raise ValueError(f"--csv writes a .csv file, but was given {arguments.csv}. Put the images before it.")
    if arguments.json and arguments.csv == "-":
        raise ValueError("--json and --csv cannot both print. Give --csv a file.")
    if arguments.csv not in (None, "-"):
        outputs.check(Path(arguments.csv))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UnreadableWarning)
        results = kc.predict(
            arguments.model,
            arguments.paths,
            top_k=arguments.top_k,
            all_scores=bool(arguments.csv),
            show_input=arguments.show_input,
            explain=arguments.explain,
            separate=arguments.separate,
            embeddings=arguments.embeddings,
            skip_unreadable=True,
        )
    unreadable = [warning for warning in caught if warning.category is UnreadableWarning]
    for warning in caught:
        if issubclass(warning.category, UserWarning):
            note(f"{'error' if warning.category is UnreadableWarning else 'warning'}: {warning.message}")
    if arguments.csv and results:
        header, *rows = prediction_tables.csv_rows(results)
        if arguments.csv == "-":
            files.write_rows(sys.stdout, header, rows)
        else:
            outputs.write_csv(Path(arguments.csv), header, rows)
    if arguments.json:
        _print_json(results)
    elif results and not arguments.csv:
        _print_table(prediction_tables.text_rows(results))
    for rule in thresholds.rules(kc.spec_of(loaded.shared(arguments.model))):
        note(rule)
    if arguments.show_input and results:
        note(f"What the model saw is in {arguments.show_input}.")
    if arguments.explain and results:
        note(f"Where it looked is in {arguments.explain}.")
    if arguments.separate and results:
        note(f"The objects' drawings are in {arguments.separate}.")
    return 1 if unreadable else 0


def export(arguments: Namespace) -> None:
    from keras_capsules.serving import description

    options, data, size = _settings(arguments, "model", "data"), arguments.data, arguments.picture_size
    if options and data is None:
        raise ValueError(f"--{min(options).replace('_', '-')} says how to read --data, which is not given.")
    if options:
        data = kc.data.load(data, resolve(arguments.model), **options)
    flags = {name: vars(arguments)[name] for name in ("int8", "with_preparation", "dynamic_batch", "for_avx2")}
    size = size and parse_size("picture_size", size)
    path = kc.serving.export(
        arguments.model, arguments.directory, arguments.format, data=data, picture_size=size, **flags
    )
    if arguments.int8:
        int8 = json.loads(path.with_name(description.NAME).read_text("utf-8"))["files"][path.name]["int8"]
        rows = [["float32", *int8["before"].values()], ["int8", *int8["after"].values()]]
        accuracy = "accuracy on training images" if int8["split"] == "training" else "accuracy"
        _print_table([["", "size in bytes", accuracy, "latency in ms"], *rows])
        print(f"They agree on {int8['agreement']['labels']:.1%} of {int8['count']:,} labels.")
    print(path)


def serve(arguments: Namespace) -> None:
    from keras_capsules.serving import server

    server.serve(arguments.model, arguments.host, arguments.port)


def inspect(arguments: Namespace) -> None:
    from keras_capsules.evaluation.summary import facts, layer_rows

    if (arguments.data is None) != (arguments.out is None):
        raise ValueError("A report needs both --data and --out.")
    options = as_in_run(arguments.model, arguments.data, _settings(arguments, "model", "data"))
    options |= {name: value for name in ("unknown", "include_training") if (value := vars(arguments)[name])}
    if options and arguments.data is None:
        raise ValueError(f"--{min(options).replace('_', '-')} is for a report, which needs --data and --out.")
    model = usable(arguments.model)
    _print_table(list(facts(model).items()))
    print()
    if arguments.data:  # which lists the layers too
        print(f"Report: {kc.write_report(model, arguments.data, arguments.out, **options)}")
    else:
        _print_table(layer_rows(model))


def _seeds(text: str) -> int | list[int]:
    if not all(seed.strip().isdecimal() for seed in text.rstrip(",").split(",")):
        raise ValueError(f"--seeds must be a count such as 3, or a list such as 0,1,2, but is {text!r}.")
    return [int(seed) for seed in text.rstrip(",").split(",")] if "," in text else int(text)


def compare(arguments: Namespace) -> None:
    from keras_capsules.comparison.comparing import MODELS
    from keras_capsules.comparison.result_tables import results_text

    items = arguments.models or MODELS
    rows = kc.training.compare(
        [name for item in items for name in ([item] if ":" in item or Path(item).exists() else item.split(","))],
        out_dir=arguments.out,
        folds=arguments.folds,
        seeds=None if arguments.seeds is None else _seeds(arguments.seeds),
        recipe=arguments.recipe,
        overwrite=arguments.overwrite,
        **_settings(arguments),
    )
    _print_json(rows) if arguments.json else print(results_text(rows, arguments.format), end="")


def zoo(arguments: Namespace) -> None:
    if arguments.json:
        return _print_json(manifest())
    rows = [["name", "test accuracy", "parameters", "MB", "data", "terms"]]
    for name, entry in manifest().items():
        size = [f"{entry['parameters']:,}", f"{entry['bytes'] / 1e6:.1f}"]
        rows.append([name, entry["test_accuracy"], *size, entry["data"], entry["terms"]])
    _print_table(rows)


def info(arguments: Namespace) -> None:
    from keras_capsules._cli.environment import describe

    facts = describe()
    _print_json(facts) if arguments.json else _print_table([[key.replace("_", " "), facts[key]] for key in facts])
