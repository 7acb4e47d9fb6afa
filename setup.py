"""Build the extension modules. The package's metadata is in pyproject.toml."""

import os
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

c_build = runpy.run_path("src_c/build.py")
cuda_build = runpy.run_path("src_cuda/build.py")

# The parts of src_c that a Cython module links, by its name.
LINKED = {
    "runtime": ["runtime"],
    "pattern": ["pattern"],
    "elementwise": ["elementwise"],
    "products": ["products"],
    "tiles": ["tiles"],
    "graph": ["graph", "products"],
    "gnn": ["gnn"],
    "groups": ["groups"],
    "spgemm": ["spgemm"],
    "attention": ["attention", "products"],
}
# Apple's Clang takes the OpenMP runtime from a separate libomp, found through $CFLAGS and $LDFLAGS.
OPENMP_COMPILE = ["-Xpreprocessor", "-fopenmp"] if sys.platform == "darwin" else ["-fopenmp"]
OPENMP_LINK = ["-lomp"] if sys.platform == "darwin" else ["-fopenmp"]


class BuildKernels(build_ext):
    """Compile src_c first, then link its objects into the Cython modules; then compile src_cuda."""

    def run(self) -> None:
        # pip gives an editable build a temporary folder, and the kernels are the same for every Python.
        base = self.get_finalized_command("build").build_base
        if self.editable_mode:
            self.build_temp = self.build_lib = str(Path(base, "editable"))
        folder = Path(base, "kernels")
        folder.mkdir(parents=True, exist_ok=True)
        parts = {name: list(c_build["family_units"](name, folder)) for name in c_build["FAMILIES"]}
        parts["runtime"] = c_build["runtime_units"](folder, OPENMP_COMPILE)
        c_build["compile_all"]([unit for units in parts.values() for unit in units])
        for extension in self.extensions:
            linked = LINKED.get(extension.name.rpartition(".")[2], [])
            extension.extra_objects = [str(unit.target) for name in linked for unit in parts[name]]
            extension.depends = extension.extra_objects
        self.parallel = os.cpu_count()
        super().run()
        cubins = cuda_build["build"](for_developer=self.inplace and not self.editable_mode)
        if not self.inplace:
            shipped = Path(self.build_lib, "sparseops", "_cuda", "cubins")
            shutil.rmtree(shipped, ignore_errors=True)
            shipped.mkdir(parents=True)
            for cubin in cubins:
                shutil.copy(cubin, shipped)


def extension(source: Path) -> Extension:
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        include_dirs=["src_c", np.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"), ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION")],
        extra_compile_args=[] if "-O" in os.environ.get("CFLAGS", "") else ["-O2", "-g0"],
        extra_link_args=OPENMP_LINK if source.stem == "runtime" else [],
        libraries=["dl", "m"],
    )


setup(
    ext_modules=cythonize(
        [extension(source) for source in sorted(Path("sparseops").rglob("*.pyx"))],
        build_dir=f"build/cython/numpy-{np.__version__}",  # The generated C fits only that release's headers.
        compiler_directives={"language_level": 3, "cdivision": True},
    ),
    cmdclass={"build_ext": BuildKernels},
)
