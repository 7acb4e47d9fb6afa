"""Compile the C sources: each kernel family once for every build and dtype, and a table of the results."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path("src_c")

AVX2 = ("-mavx2", "-mfma", "-mf16c", "-mbmi2")
AVX512 = (*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl")
ISAS: dict[str, Sequence[str]] = {"baseline": (), "avx2": AVX2, "avx512": AVX512}
X86_ONLY = ("avx2", "avx512")
# 64-bit indices are for sizes at which memory latency hides the instruction set, so one build serves.
SPARSE_BUILDS = {**ISAS, "wide": ()}

INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
FLOATS = ("float16", "bfloat16", "float32", "float64")
COMPLEX = ("complex64", "complex128")

# Kernels view one buffer as several vector types, hence no strict aliasing.
FLAGS = ("-std=c11", "-O2", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing", "-fno-math-errno")
# GCC 12 fuses the parts of a complex product as it vectorises them, whatever the first flag says.
UNFUSED = ("-ffp-contract=off", "-fno-tree-slp-vectorize")
WARNINGS = ("-Wall", "-Wextra", "-Wshadow", "-Wstrict-prototypes")


@dataclass(frozen=True)
class Family:
    """The kernels in src_c/NAME/kernels.c, which NAME.h declares as a struct `so_NAME_kernels`."""

    builds: dict[str, Sequence[str]]
    dtypes: Sequence[str]
    flags: Sequence[str] = ()
    common: Sequence[str] = ()  # Other files of the folder, which are compiled once.


FAMILIES = {
    "elementwise": Family(ISAS, ("bool", *INTEGERS, *FLOATS, *COMPLEX), (*UNFUSED, "-fopenmp-simd"), ("walk",)),
    "pattern": Family(SPARSE_BUILDS, ("int64",), ("-fopenmp-simd",)),
    "products": Family(SPARSE_BUILDS, (*FLOATS, *COMPLEX, "int64"), ("-ffp-contract=fast",)),
    "tiles": Family(ISAS, FLOATS, ("-ffp-contract=fast",), ("choice", "plan", "bitmap", "offsets")),
    # GCC would load ids as vectors, only to take them apart again.
    "graph": Family(SPARSE_BUILDS, FLOATS, ("-ffp-contract=fast", "-fno-tree-vectorize")),
    "groups": Family(SPARSE_BUILDS, (*FLOATS, "int64"), ("-ffp-contract=fast", "-fopenmp-simd")),
    # Unfused, so that terms which cancel give an exact zero, as in SciPy.
    "spgemm": Family(SPARSE_BUILDS, (*FLOATS, *COMPLEX, "int64"), UNFUSED),
    "gnn": Family(SPARSE_BUILDS, ("float32", "float64"), ("-ffp-contract=fast",)),
    "attention": Family(SPARSE_BUILDS, FLOATS, ("-ffp-contract=fast",)),
}


@dataclass(frozen=True)
class Unit:
    """One run of the compiler."""

    source: Path
    target: Path
    flags: Sequence[str] = ()

    def compile(self, compiler: Sequence[str]) -> None:
        """Bring the object file up to date with its command and the files that it includes."""
        depends, record = self.target.with_suffix(".d"), self.target.with_suffix(".command")
        command = [*compiler, *self.flags, "-MMD", "-c", str(self.source), "-o", str(self.target)]
        if self.target.exists() and record.exists() and record.read_text() == shlex.join(command):
            inputs = map(Path, re.findall(r"\S+\.[ch]\b", depends.read_text()))
            if all(path.exists() and path.stat().st_mtime <= self.target.stat().st_mtime for path in inputs):
                return
        subprocess.run(command, check=True)
        record.write_text(shlex.join(command))


def compiler_command() -> list[str]:
    """$CC, or the compiler that built Python, with our flags and $CFLAGS."""
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))
    if not shutil.which(compiler[0]):
        sys.exit(f"sparseops: the C compiler {compiler[0]!r} was not found. Install GCC or Clang, or name one in CC.")
    return [*compiler, *FLAGS, *WARNINGS, f"-I{SOURCES}", *shlex.split(os.environ.get("CFLAGS", ""))]


def targets_x86() -> bool:
    """Ask the compiler: Python's own platform misleads in a cross build, and may be "universal2" on macOS."""
    return "__x86_64__" in subprocess.check_output([*compiler_command(), "-dM", "-E", "-xc", os.devnull], text=True)


def family_units(name: str, folder: Path) -> Iterator[Unit]:
    """Yield every variant of a family, and then the table that lists them."""
    family, declarations, cells = FAMILIES[name], [], []
    for build, isa_flags in family.builds.items():
        if build in X86_ONLY and not targets_x86():
            continue
        for dtype in family.dtypes:
            row, column, suffix = f"SO_{build.upper()}", f"SO_{dtype.upper()}", f"{build}_{dtype}"
            flags = (*family.flags, *isa_flags, f"-DSO_BUILD={row}", f"-DSO_DTYPE={column}", f"-DSO_SUFFIX={suffix}")
            yield Unit(SOURCES / name / "kernels.c", folder / f"{name}_{suffix}.o", flags)
            declarations.append(f"extern const so_{name}_kernels so_{name}_{suffix};")
            cells.append(f"    [{row}][{column}] = &so_{name}_{suffix},")
    yield from (Unit(SOURCES / name / f"{stem}.c", folder / f"{name}_{stem}.o") for stem in family.common)
    head = f"const so_{name}_kernels *const so_{name}[SO_BUILDS][SO_DTYPES] = {{"
    text = "\n".join([f'#include "{name}/{name}.h"', *declarations, head, *cells, "};", ""])
    table = folder / f"{name}_table.c"
    if not table.exists() or table.read_text() != text:
        table.write_text(text)
    yield Unit(table, table.with_suffix(".o"))


def runtime_units(folder: Path, openmp_flags: Sequence[str]) -> list[Unit]:
    """The files that hold the process's state."""
    return [Unit(SOURCES / "common" / f"{name}.c", folder / f"{name}.o", openmp_flags) for name in ("isa", "team")]


def compile_all(units: Sequence[Unit]) -> None:
    """Compile on every core."""
    compiler = compiler_command()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda unit: unit.compile(compiler), units))
