"""A model in a few lines."""

from typing import Any

import keras

from keras_capsules._utils.log import some
from keras_capsules._utils.nesting import walk
from keras_capsules.inference import thresholds
from keras_capsules.layers import DenseCaps
from keras_capsules.models import anatomy
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.routing import table
from keras_capsules.spec import layout_of, spec_of


def facts(model: keras.Model) -> dict[str, str]:
    names, span = spec_of(model).class_names, spec_of(model).value_range
    decoder, steps = anatomy.decoder_of(model), Preprocessor.for_model(model).preprocessing
    calibration = spec_of(model).calibration
    seen = len(spec_of(model).seen.train) // 8
    pixels = f", values from {span[0]:g} to {span[1]:g}" if span else ""
    limits = ", ".join(
        f"{name} from a probability of {x:.3g}" for name, x in thresholds.by_name(spec_of(model)).items()
    )
    routings = dict.fromkeys(table.name_of(layer.routing) for layer in walk(model) if isinstance(layer, DenseCaps))
    fitting = {
        "Image files": f"cropped to their subject, which becomes {steps.crop.ink}"
        if steps.crop
        else f"{'padded' if steps.fit == 'pad' else 'stretched'} to fit"
    }
    if layout_of(spec_of(model).input_shape) == "signal":
        fitting = {"Other lengths": "padded, or cut into windows" if steps.fit == "pad" else "resampled to fit"}
    return (
        {
            "Model": model.name,
            "Input": " x ".join(str(size or "any") for size in model.input_shape[1:]) + pixels,
            "Classes": f"{model.output_shape[-1]}" + (f": {some(names, most=10)}" if names else ", unnamed"),
            "Parameters": f"{model.count_params():,}"
            + (f" ({decoder.count_params():,} in the decoder)" if decoder else ""),
            **fitting,
            "Calibration": f"on {calibration['count']:,} inputs" if calibration else "none",
            "Trained on": f"{seen:,} inputs, which it recognizes" if seen else "inputs of which it has no record",
        }
        | ({"Threshold": limits} if limits else {})
        | ({"Routing": ", ".join(routings)} if routings else {})
    )


def layer_rows(model: keras.Model) -> list[list[Any]]:
    rows: list[list[Any]] = [["layer", "kind", "output", "parameters"]]
    for layer in model.layers[1:]:
        shapes = (" x ".join(str(n or "any") for n in x.shape[1:]) for x in keras.tree.flatten(layer.output))
        rows.append([layer.name, type(layer).__name__, " and ".join(shapes), f"{layer.count_params():,}"])
    return rows
