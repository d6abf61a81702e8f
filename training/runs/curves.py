"""The plot of a run's history."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator


def draw(history: list[dict[str, Any]], best_epoch: int) -> Figure:
    """Loss and accuracy by epoch, with the kept epoch and the start of the hard phase marked."""
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    epochs = [row["epoch"] for row in history]
    soft = sum(row["phase"] == "soft" for row in history)
    panels = {
        "loss": {"loss": "training, with reconstruction", "val_loss": "validation, soft margins"},
        "accuracy": {
            "accuracy": "training",
            "binary_accuracy": "training, per class",
            "val_accuracy": "validation",
        },
    }
    for axes, (title, lines) in zip(figure.subplots(1, 2), panels.items()):
        for key, label in lines.items():
            if key in history[0]:
                axes.plot(epochs, [row[key] for row in history], marker=".", label=label)
        if 0 < soft < len(history):
            axes.axvline(soft + 0.5, color="black", linestyle="--", label="margins tighten")
        axes.axvline(best_epoch, color="tab:green", linestyle=":", label="kept")
        axes.set(xlabel="epoch", title=title)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()
    return figure
