"""Draws the docs' figures into `docs/images`, from the models and from the benchmarks' CSV files.

python docs/figures.py
"""

import keras
import matplotlib
import numpy as np
from build import ROOT, accuracies
from matplotlib.figure import Figure

import keras_capsules as kc
from keras_capsules.preprocessing import affine

IMAGES, DIGIT = ROOT / "docs" / "images", ROOT / "docs" / "digit.jpg"
# For each architecture, the layers whose outputs are drawn, with their titles.
_CLASSES = {"class_capsules": "class capsules\n(dynamic routing)"}
_PRIMARY = {"primary_capsules": "primary\ncapsules"}
_CELLS = {"stem": "3x3\nconvolution", "cell_1": "capsule\ncell", "cell_2": "capsule\ncell"}
_RESIDUAL = {"stem": "3x3\nconvolution"} | dict.fromkeys(("cell_1", "cell_2", "cell_3"), "residual\ncell") | _PRIMARY
STAGES = {
    "CapsNet": {"stem": "9x9\nconvolution"} | _PRIMARY | _CLASSES,
    "FeatureCapsNet": {"stem": "9x9\nconvolution"}
    | _PRIMARY
    | {"feature_capsules": "feature capsules\n(dynamic routing)", "scores": "dense layer\nand softmax"},
    "DeepCaps": _CELLS | {"cell_3": "capsule\ncell", "cell_4": "cell with\n3D routing"} | _CLASSES,
    "DLCapsNet": _CELLS | {"mlce": "MLCE: two cells\nwith CapsSum"} | _CLASSES,
    "EfficientCapsNet": {"conv_4": "four\nconvolutions", "primary": "depthwise\nconvolution"}
    | _PRIMARY
    | {"class_capsules": "class capsules\n(attention)"},
    "MatrixCapsNet": {"stem": "5x5\nconvolution", "primary_poses": "primary\ncapsules"}
    | dict.fromkeys(("conv_capsules_1", "conv_capsules_2"), "convolutional\nEM routing")
    | {"class_capsules": "class capsules\n(EM routing)"},
    "CapsNeXt": _RESIDUAL | {"class_capsules": "class capsules\n(shared votes)"},
    "RotCapsNet": _RESIDUAL | {"class_capsules": "class capsules\nwith angles"},
}
SKIPS = {"DeepCaps": (4, 6)}  # the boxes that an arrow joins besides their neighbours
HEAD = [
    ("image", "224x224x3"),
    ("frozen DINOv2,\n8 of 12 blocks read", "8 x 257x384"),
    ("4 statistics of each:\nprimary capsules", "32x384"),
    ("standardized, and\nweighted by evidence", "32x384"),
    ("class capsules\n(ridge regression)", "10x4"),
]


def draw_stages(name: str, stages: list[tuple[str, str]], box_width: float = 1.4) -> None:
    """Boxes from left to right, each with its title and the shape of its output."""
    figure = Figure(figsize=(box_width * len(stages), 1.2 if name in SKIPS else 0.95))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, len(stages)), ylim=(0, 1.3 if name in SKIPS else 1))
    axes.set_axis_off()
    arrow = {"arrowstyle": "->", "color": "#555", "shrinkA": 0, "shrinkB": 0}
    for index, (title, shape) in enumerate(stages):
        has_capsules = any(word in title for word in ("capsule", "routing", "CapsSum"))
        axes.bar(index + 0.5, 0.9, 0.86, 0.05, color="#dce4fa" if has_capsules else "#f1f1f1", edgecolor="#555")
        axes.text(index + 0.5, 0.66, title, ha="center", va="center", fontsize=8.5)
        axes.text(index + 0.5, 0.26, shape, ha="center", va="center", fontsize=7.5, color="#444")
        if index:
            axes.annotate("", (index + 0.07, 0.5), (index - 0.07, 0.5), arrowprops=arrow)
    if name in SKIPS:
        start, end = ((index + 0.5, 0.95) for index in SKIPS[name])
        axes.annotate("", end, start, arrowprops=arrow | {"connectionstyle": "bar,fraction=-0.08"})
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": name}):
        figure.savefig(IMAGES / f"{name.lower()}.svg", metadata={"Date": None})


def draw_architectures() -> None:
    def shape(layer: keras.Layer) -> str:
        outputs = keras.tree.flatten(layer.output)[: 2 if isinstance(layer, kc.layers.MLCE) else 1]
        return "\nand ".join("x".join(map(str, output.shape[1:])) for output in outputs)

    for name, titles in STAGES.items():
        model = getattr(kc.models, name)((28, 28, 1), 10, decoder=False)
        draw_stages(name, [("image", "28x28x1"), *((title, shape(model.get_layer(x))) for x, title in titles.items())])
    draw_stages("capsule_head", HEAD, 1.75)


def plot_features() -> None:
    sets = ("cmaterdb-bangla", "cmaterdb-devanagari", "cmaterdb-telugu", "cmaterdb-basic", "omniglot-199")
    figure = Figure(figsize=(12, 3.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(sets)), sets):
        rows = accuracies(name)
        scores = {m: (100 * float(r["accuracy_mean"]), 100 * float(r["accuracy_std"] or 0)) for m, r in rows.items()}
        for model, colour in (("CapsNet", "C1"), ("CNN", "grey")):
            mean, spread = scores[model]
            axes.axhline(mean, color=colour, label=model)
            axes.axhspan(mean - spread, mean + spread, color=colour, alpha=0.2, linewidth=0)
        counts = sorted({int(model.split()[0]) for model in scores if model[0].isdigit()})
        for suffix, colour in (("", "C0"), (", summed error", "C2")):
            curve = zip(*(scores.get(f"{count} features{suffix}", (np.nan, np.nan)) for count in counts))
            axes.errorbar(counts, *curve, fmt="o-", color=colour, capsize=3, label=f"Feature capsules{suffix}")
        axes.set(title=f"{name}\n{rows['CNN']['classes']} classes", xlabel="features", xticks=counts)
    figure.axes[0].set_ylabel("test accuracy %")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(IMAGES / "features.png", dpi=90)


def plot_angles() -> None:
    model, rotations = kc.load_pretrained("rot_capsnet_mnist"), np.arange(8) * 45 - 160
    images = affine.transform(kc.data.read_images([DIGIT] * 8, model), rotations)
    labels, angles = model.predict(images, verbose=0).argmax(axis=1), model.angles(images)
    figure = Figure(figsize=(10, 1.75), layout="constrained")
    for axes, image, rotation, label, angle in zip(figure.subplots(1, 8), images, rotations, labels, angles):
        axes.imshow(image, cmap="gray_r", extent=(-1, 1, -1, 1), vmax=400)
        up = np.radians(angle + 90)
        axes.arrow(0, 0, 0.75 * np.cos(up), 0.75 * np.sin(up), width=0.04, color="C3")
        title = f"{model.class_names[label]}, at {angle:.0f}°"
        axes.set(title=title, xlabel=f"rotated by {rotation}°", xticks=[], yticks=[])
    figure.savefig(IMAGES / "angles.png", dpi=90)


def plot_sweep() -> None:
    model = kc.load_pretrained("capsnet_small_mnist")
    kc.plots.dimension_sweep(model, kc.data.read_images([DIGIT], model)[0], steps=5).savefig(
        IMAGES / "sweep.png", dpi=80
    )


if __name__ == "__main__":
    draw_architectures()
    plot_features()
    plot_angles()
    plot_sweep()
