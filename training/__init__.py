"""Hard training, from a model and arrays or from a recipe."""

import lazy_loader

# Imported on first use, so that the command line reads the settings without Keras.
_NAMES = {
    "comparison.comparing": ["compare"],
    "training.config.recipe_files": ["list_recipes"],
    "training.fitting": ["Run"],
    "training.hard": ["hard_train"],
    "training.jobs": ["train"],
}
__getattr__, __dir__, __all__ = lazy_loader.attach("keras_capsules", submod_attrs=_NAMES)
