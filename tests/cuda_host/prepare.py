"""Build what a command needs to run on the stand-in driver: CUBINs, PyCUDA and libcuda.so.1."""

import fcntl
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
BUILD = ROOT / "build" / "cuda_host"
OBJECTS = BUILD / "objects"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sparseops")
PYCUDA = "pycuda==2026.1"
CXX = shlex.split(os.environ.get("CXX", "g++"))
CXX_FLAGS = ("-std=c++17", "-O1", "-fPIC", "-Wall", "-Wextra", *shlex.split(os.environ.get("CXXFLAGS", "")))
# The alignment check reports to threads.cpp, not to the sanitizer's own library.
KERNEL_FLAGS = ("-xc++", "-fsanitize=alignment", "-ffp-contract=off", "-fno-strict-aliasing", "-Wno-unknown-pragmas")

sys.path.insert(0, str(ROOT / "src_cuda"))
import build as kernels  # noqa: E402


def toolkit_headers(nvcc):
    plan = subprocess.run([nvcc, "--dryrun", "-ptx", HERE / "broken.cu"], capture_output=True, text=True, check=True)
    return Path(re.search(r'INCLUDES="-I([^"]+)"', plan.stderr)[1]).resolve()


def build_pycuda_wheel(headers, optimisation, folder):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    with tempfile.TemporaryDirectory() as temporary:
        subprocess.run([*pip, "download", "--no-deps", "--no-binary=pycuda", "-d", temporary, PYCUDA], check=True)
        subprocess.run(["tar", "-xf", next(Path(temporary).glob("*.tar.gz")), "-C", temporary], check=True)
        source = next(Path(temporary).glob("pycuda*/"))
        # Compiled as one file, the bundled Boost.Python takes a tenth of the time.
        boost = source / "bpl-subset/bpl_subset/libs/python/src"
        parts = [part.rename(part.with_suffix(".part")) for part in sorted(boost.rglob("*.cpp"))]
        (boost / "whole.cpp").write_text("".join(f'#include "{part}"\n' for part in parts))
        shutil.copy(HERE / "profiler.h", source / "src/cpp/cudaProfiler.h")
        # The linker only needs the driver's name.
        empty_driver = ["-shared", "-xc++", os.devnull, "-Wl,-soname,libcuda.so.1", "-o", source / "libcuda.so"]
        subprocess.run([*CXX, *empty_driver], check=True)
        settings = {
            "CUDA_ROOT": str(headers.parent),
            "CUDA_ENABLE_CURAND": False,
            "CUDADRV_LIB_DIR": [str(source)],
            "CXXFLAGS": [optimisation, "-g0", "-w"],
            "LDFLAGS": ["-s", "-Wl,--no-as-needed", str(source / "libcuda.so")],
        }
        (source / "siteconf.py").write_text("".join(f"{name} = {value!r}\n" for name, value in settings.items()))
        quiet = {"PYTHONWARNINGS": "ignore"}  # PyCUDA's setup.py causes pages of warnings.
        subprocess.run([*pip, "wheel", "--no-deps", "-w", folder, source], check=True, env=os.environ | quiet)


def pycuda_wheel(headers, optimisation):
    """Return a wheel for this Python, from the user's cache."""
    folder = CACHE / f"{PYCUDA.replace('==', '-')}-{sysconfig.get_config_var('SOABI')}{optimisation}"
    if not any(folder.glob("*.whl")):
        print(f"cuda_host: building PyCUDA into {folder}", file=sys.stderr)
        build_pycuda_wheel(headers, optimisation, folder)
    return next(folder.glob("*.whl"))


def provide_pycuda(headers):
    """Return the folder that holds the pycuda package: this Python's own, or one in the user's cache."""
    if installed := importlib.util.find_spec("pycuda"):
        return Path(installed.origin).parent.parent
    wheel = pycuda_wheel(headers, "-O0")
    if not (site := wheel.with_name("site")).exists():
        subprocess.run([sys.executable, "-m", "pip", "--quiet", "install", "--target", site, wheel], check=True)
    return site


def compile_object(source, headers):
    """Compile a part of the driver, or a kernel file as C++, unless that is up to date."""
    flags = [*CXX_FLAGS, "-isystem", str(headers), *kernels.INCLUDES]
    if source.suffix == ".cu":
        flags += [*KERNEL_FLAGS, "-include", str(HERE / "device.h")]
    version = kernels.fingerprint(source, *CXX, *flags, (HERE / "device.h").read_text())[:16]
    target = OBJECTS / f"{source.name}.{version}.o"
    if not target.exists():
        for stale in (*OBJECTS.glob(f"{source.name}.*.o"), BUILD / "libcuda.so.1"):
            stale.unlink(missing_ok=True)
        subprocess.run([*CXX, *flags, "-c", source, "-o", target], check=True)
    return target


def driver_calls(*nm_arguments):
    return set(re.findall(r" (cu[A-Z]\w+)$", subprocess.check_output(["nm", *nm_arguments], text=True), re.MULTILINE))


def link(objects, site):
    """Link the stand-in. The calls that PyCUDA imports but the stand-in lacks all return an error."""
    extension = next(site.glob("pycuda/_driver*.so"))
    missing = driver_calls("-uD", extension) - driver_calls("--defined-only", *objects)
    aliases = [f"-Wl,--defsym={name}=cuda_host_unsupported" for name in sorted(missing)]
    options = ["-shared", "-Wl,-soname,libcuda.so.1,-Bsymbolic,--no-undefined", "-ldl", "-pthread"]
    subprocess.run([*CXX, *objects, *aliases, *options, "-o", BUILD / "libcuda.so.1"], check=True)


def environment():
    """Build everything, and return the environment variables that select the stand-in."""
    nvcc = kernels.find_nvcc()
    if nvcc is None:
        raise kernels.BuildError(f"the stand-in needs nvcc {kernels.TOOLKIT}: see docs/gpu.md")
    headers = toolkit_headers(nvcc)
    for folder in (OBJECTS, kernels.IN_PLACE):
        folder.mkdir(parents=True, exist_ok=True)
    modules = dict.fromkeys(kernels.sources(), kernels.IN_PLACE) | {HERE / "broken.cu": BUILD}
    architectures = (kernels.DEVELOPER_ARCHITECTURE,)
    with (BUILD / "lock").open("w") as lock, ThreadPoolExecutor(os.cpu_count()) as pool:
        fcntl.flock(lock, fcntl.LOCK_EX)
        site = pool.submit(provide_pycuda, headers)
        objects = pool.map(lambda source: compile_object(source, headers), [*modules, *sorted(HERE.glob("*.cpp"))])
        list(pool.map(lambda source: kernels.compile_module(nvcc, source, modules[source], architectures), modules))
        objects, site = list(objects), site.result()
        if not (BUILD / "libcuda.so.1").exists():
            link(objects, site)

    # Without the pool, each array gets guards and fresh poison of its own.
    variables = {"SPARSEOPS_CUDA_POOL": "0", **os.environ, "CUDA_HOST_BUILD": str(BUILD)}
    variables["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [str(BUILD), os.environ.get("LD_LIBRARY_PATH")]))
    if site.is_relative_to(CACHE):
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(site)]))
    return variables
