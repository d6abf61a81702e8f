"""The compiled modules. They are optional: without a compiler the package installs, and takes its portable paths."""

from setuptools import Extension, setup

FOLDER = "keras_capsules/_kernels"
LEVELS = {"_normalization": ["-O3", "-fno-trapping-math"]}  # it leaves the vectors to the compiler

setup(
    ext_modules=[
        Extension(
            f"keras_capsules._kernels.{name}",
            [f"{FOLDER}/{name}.c"],
            depends=[f"{FOLDER}/_arrays.h", f"{FOLDER}/_routing_lanes.h"],
            extra_compile_args=[*LEVELS.get(name, ["-O2"]), "-g0", "-ffp-contract=fast"],
            optional=True,
            py_limited_api=True,
        )
        for name in ("_normalization", "_routing", "_warp")
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
