"""The compiled modules. They are optional: without a compiler the package installs, and takes its portable paths."""

import os
import shutil

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

FOLDER = "keras_capsules/_kernels"
OPTIONS = {
    "_normalization": ["-O3", "-fno-trapping-math"],  # it leaves the vectors to the compiler
    "_routing": ["-O2"],
    "_warp": ["-O2"],
    "_winograd": ["-O2"],
}


class BuildKernels(build_ext):
    """MSVC lacks the vector types of GCC and Clang, so on Windows clang-cl compiles, and MSVC only links."""

    def build_extension(self, extension: Extension) -> None:
        if self.compiler.compiler_type == "msvc":
            if not self.compiler.initialized:
                self.compiler.initialize()
            # LLVM's installer leaves it off the PATH.
            folders = os.pathsep.join([os.environ["PATH"], os.path.expandvars(r"%ProgramFiles%\LLVM\bin")])
            self.compiler.cc = shutil.which("clang-cl", path=folders) or "clang-cl"
            extension.extra_compile_args = [f"/clang:{option}" for option in extension.extra_compile_args]
        super().build_extension(extension)


setup(
    ext_modules=[
        Extension(
            f"keras_capsules._kernels.{name}",
            [f"{FOLDER}/{name}.c"],
            depends=[f"{FOLDER}/{header}.h" for header in ("_arrays", "_routing_lanes", "_winograd_lanes")],
            extra_compile_args=[*options, "-g0", "-ffp-contract=fast"],
            optional=True,
            py_limited_api=True,
        )
        for name, options in OPTIONS.items()
    ],
    cmdclass={"build_ext": BuildKernels},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
