"""Compile the CUDA kernels: python src_cuda/build.py

Each .cu file becomes one module: PTX, and from that a CUBIN for each architecture. They are kept in
sparseops/_cuda/cubins, from where a wheel's build copies them.

SPARSEOPS_CUDA_ARCHS      the architectures, such as "90" or "sm_80,sm_90"; "none" builds for the CPU only
SPARSEOPS_REQUIRE_CUDA=1  fail unless every architecture gets built
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
IN_PLACE = ROOT / "sparseops" / "_cuda" / "cubins"
ARCHITECTURES = (75, 80, 90, 100, 120)
# What `build_ext --inplace` builds unless told otherwise, and what the tests' stand-in driver claims to be.
DEVELOPER_ARCHITECTURE = 90
# The first with bfloat16 instructions. The kernels use nothing newer, so all later CUBINs come from its PTX.
PTX_ARCHITECTURE = 80
# The first toolkit that knows all of ARCHITECTURES, and the one whose driver the runtime asks for.
TOOLKIT = 13
# Only the fused multiply-adds that the source spells out: remainder and pow depend on each rounding.
FLAGS = ("-std=c++17", "--fmad=false")
INCLUDES = (f"-I{ROOT / 'src_cuda'}", f"-I{ROOT / 'src_c'}")


class BuildError(Exception):
    """The kernels that were asked for cannot be built."""


def find_nvcc() -> Path | None:
    """Return a recent enough nvcc from CUDA_HOME, PATH, NVIDIA's PyPI packages or the usual folder."""
    folders = [Path(os.environ[name], "bin") for name in ("CUDA_HOME", "CUDA_PATH") if name in os.environ]
    folders += [Path(folder) for folder in os.get_exec_path()]
    folders += [Path(folder, "nvidia", f"cu{TOOLKIT}", "bin") for folder in sys.path]
    for folder in (*folders, Path("/usr/local/cuda/bin")):
        if nvcc := shutil.which("nvcc", path=folder):
            release = re.search(r"release (\d+)\.", _run(nvcc, "--version"))
            if release and int(release[1]) == TOOLKIT:
                return Path(nvcc)
    return None


def chosen_architectures(usual: tuple[int, ...] = ARCHITECTURES) -> tuple[int, ...]:
    """Return the architectures that SPARSEOPS_CUDA_ARCHS names, or else the usual ones."""
    text = os.environ.get("SPARSEOPS_CUDA_ARCHS", "").strip()
    if text == "none":
        return ()
    names = [name.removeprefix("sm_") for name in re.findall(r"[^,;\s]+", text)]
    if not all(name.isdigit() for name in names):
        raise BuildError(f"SPARSEOPS_CUDA_ARCHS is {text!r}; expected 'none' or a list such as '80,90'")
    return tuple(map(int, names)) or usual


def sources() -> list[Path]:
    """Return the source of each module."""
    return sorted((ROOT / "src_cuda").glob("*/*.cu"))


def fingerprint(source: Path, *settings: str) -> str:
    """Hash the settings, a source file, and the headers of ours that it includes."""
    digest, files = hashlib.sha256(repr(settings).encode()), [source]
    for file in files:
        text = file.read_bytes()
        digest.update(text)
        for name in re.findall(rb'#\s*include "(.+)"', text):
            places = (folder / name.decode() for folder in (file.parent, ROOT / "src_cuda", ROOT / "src_c"))
            files += [path for path in map(Path.resolve, places) if path.exists() and path not in files][:1]
    return digest.hexdigest()


def compile_module(nvcc: Path, source: Path, output: Path, architectures: tuple[int, ...]) -> list[Path]:
    """Bring one module up to date, and return its CUBINs and latest PTX. ptxas's reports are kept beside them."""
    name, current = source.stem, fingerprint(source, *FLAGS, _run(nvcc, "--version"))
    stamp = output / f"{name}.stamp"
    if not stamp.exists() or stamp.read_text() != current:
        for stale in output.glob(f"{name}.*"):
            stale.unlink()
        stamp.write_text(current)
    cubins = []
    for architecture in sorted(architectures):
        virtual = f"compute_{min(architecture, PTX_ARCHITECTURE)}"
        ptx, cubin = output / f"{name}.{virtual}.ptx", output / f"{name}.sm_{architecture}.cubin"
        if not ptx.exists():
            _run(nvcc, *FLAGS, *INCLUDES, "-ptx", f"-arch={virtual}", source, "-o", ptx)
        if not cubin.exists():
            report = _run(nvcc, *FLAGS, "-cubin", f"-arch=sm_{architecture}", "-Xptxas=-v", ptx, "-o", cubin)
            cubin.with_suffix(".log").write_text(report)
        cubins.append(cubin)
    return [*cubins, ptx]


def build(*, for_developer: bool = False) -> list[Path]:
    """Compile what is missing or stale, and return the files to ship, or say why the build is for the CPU only."""
    architectures = chosen_architectures((DEVELOPER_ARCHITECTURE,) if for_developer else ARCHITECTURES)
    nvcc = find_nvcc() if architectures else None
    if os.environ.get("SPARSEOPS_REQUIRE_CUDA") == "1":
        if not set(ARCHITECTURES) <= set(architectures):
            raise BuildError("SPARSEOPS_REQUIRE_CUDA=1 needs every architecture: unset SPARSEOPS_CUDA_ARCHS")
        if nvcc is None:
            raise BuildError(f"SPARSEOPS_REQUIRE_CUDA=1, but nvcc {TOOLKIT} was not found: see docs/gpu.md")
    if nvcc is None:
        reason = f"nvcc {TOOLKIT} was not found" if architectures else "SPARSEOPS_CUDA_ARCHS is 'none'"
        print(f"sparseops: {reason}, so this build is for the CPU only", file=sys.stderr)
        return []
    IN_PLACE.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        modules = pool.map(lambda source: compile_module(nvcc, source, IN_PLACE, architectures), sources())
        return [file for files in modules for file in files]


def _run(*command: str | Path) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    if done.returncode:
        raise BuildError(f"{' '.join(map(str, command))} failed:\n{done.stdout}")
    return done.stdout


if __name__ == "__main__":
    try:
        build()
    except BuildError as error:
        sys.exit(str(error))
