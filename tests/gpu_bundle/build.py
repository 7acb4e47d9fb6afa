"""Write a folder that tests and times sparseops on an offline GPU machine: python build.py WHEEL FOLDER

WHEEL is the project, built by this Python. docs/gpu.md describes the folder, and `make gpu-bundle` makes both.
"""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
MOST_BYTES = 45_000_000
# What the tests import, beyond the NumPy, SciPy, pytest, Hypothesis, PyTorch and CuPy that the machine has.
TEST_PACKAGES = ("ml-dtypes", "mpmath", "threadpoolctl")

sys.path.insert(0, str(HERE.parent / "cuda_host"))
import prepare  # noqa: E402


def copy_project(wheel, project):
    """The sources with the wheel unpacked over them, as after a build in place."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, project / name)
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(project)
    # ptxas's reports, which the tests read.
    for report in prepare.kernels.IN_PLACE.glob("*.sm_90.log"):
        shutil.copy(report, project / report.relative_to(ROOT))


def download_packages(wheels):
    pycuda = prepare.pycuda_wheel(prepare.toolkit_headers(prepare.kernels.find_nvcc()), "-O2")
    download = [sys.executable, "-m", "pip", "--quiet", "download", "--only-binary=:all:", "--dest", wheels]
    subprocess.run([*download, pycuda, *TEST_PACKAGES], check=True)
    for numpy in wheels.glob("numpy-*"):
        numpy.unlink()


def main(wheel, folder):
    if not (shared := ROOT.parent / "shared").is_dir():
        return f"gpu-bundle: {shared} is missing, and the tests need it"
    folder.mkdir()
    copy_project(wheel, folder / "project")
    download_packages(folder / "wheels")
    shutil.copytree(shared, folder / "shared", ignore=shutil.ignore_patterns("__pycache__", ".*"))
    shutil.copy(HERE / "run.py", folder / "run")
    size = sum(file.stat().st_size for file in folder.rglob("*"))
    print(f"{folder} holds {size / 1e6:.1f} MB. Copy it to the GPU machine, and there type: {folder}/run smoke")
    return f"gpu-bundle: that is over the limit of {MOST_BYTES / 1e6:.0f} MB" if size > MOST_BYTES else 0


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
