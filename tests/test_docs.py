"""The manual's examples run, its links lead somewhere, and its lists match the code."""

import doctest
import pkgutil
import re
import runpy
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import sparseops as so
from sparseops._cli.bench import suites
from sparseops._cli.bench.generated import GENERATORS

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PUBLIC_MODULES = [f"sparseops.{each.name}" for each in pkgutil.iter_modules(so.__path__) if each.name[0] != "_"]
# The libraries that an example needs, by a word that shows it.
OPTIONAL = {
    "dask": "dask",
    "paddle": "paddle",
    "pyg": "torch_geometric",
    "sklearn": "sklearn",
    "torch": "torch",
    "torch_scatter": "torch",
    "nn": "torch",
}


def skip_without_libraries(code):
    for word in OPTIONAL.keys() & re.findall(r"\w+", code):
        pytest.importorskip(OPTIONAL[word])


def read(page):
    return page.read_text(encoding="utf-8")


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", read(page), re.DOTALL | re.MULTILINE)


def prose(page):
    """The page without its blocks of code, of which those in Python are run."""
    return re.sub(r"^```(python|sh|text)\n.*?^```", "", read(page), flags=re.DOTALL | re.MULTILINE)


def marked(value):
    return pytest.param(value, marks=[pytest.mark.paddle] * ("paddle" in getattr(value, "name", value)))


@pytest.mark.parametrize(
    "page", [marked(page) for page in PAGES if examples(page, "python")], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    """The blocks of a page share their names. They go in a file, since torch.compile reads source."""
    script = tmp_path / "examples.py"
    script.write_text("\n".join(examples(page, "python")), encoding="utf-8")
    skip_without_libraries(read(script))
    handles, accelerate = [], so.accelerate
    monkeypatch.setattr(so, "accelerate", lambda **options: handles.append(accelerate(**options)) or handles[-1])
    try:
        runpy.run_path(str(script))
    finally:
        for handle in handles:  # An example may leave it on, and other tests rely on SciPy's own products.
            handle.undo()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_example_is_in_a_block_that_is_not_run(page):
    assert not re.findall(r"^ *```.*|^\n {4,}\S.*", prose(page), re.MULTILINE)


@pytest.mark.parametrize(("dtype", "block"), [("int32", 0), ("float32", 1)])
def test_the_tutorial_shows_what_its_program_prints(dtype, block, tmp_path, monkeypatch):
    pytest.importorskip("sklearn")
    page, script = ROOT / "docs/tutorial.md", tmp_path / "recommend.py"
    script.write_text(examples(page, "python")[0].replace("np.int32", f"np.{dtype}"), encoding="utf-8")
    monkeypatch.delenv("SPARSEOPS_ACCELERATE_THRESHOLD", raising=False)
    command = [sys.executable, "-m", "sparseops", "run", "--report", script]
    printed = subprocess.run(command, capture_output=True, text=True, check=True)

    def products(report):
        """The calls and outcome of each row of products. Which conversions SciPy makes depends on its version."""
        return sorted(re.findall(r"^SciPy +sparse @ x +(\d+) +\S+ +(.*)", report, re.MULTILINE))

    assert printed.stdout.splitlines()[0] == examples(page, "text")[0].splitlines()[0]  # This answer is exact.
    assert products(printed.stderr) == products(examples(page, "text")[block]) != []


def test_pruned_model_gives_the_same_result_in_a_new_process(tmp_path, monkeypatch, capfd):
    pytest.importorskip("torch")
    hf, words = pytest.importorskip("transformers"), ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "of", "the"]
    config = hf.DistilBertConfig(vocab_size=len(words), dim=32, hidden_dim=64, n_layers=1, n_heads=2)
    hf.DistilBertForMaskedLM(config).save_pretrained(tmp_path)
    hf.BertTokenizer({word: number for number, word in enumerate(words)}).save_pretrained(tmp_path)
    monkeypatch.setattr(sys, "argv", ["pruned_bert.py", "--model", str(tmp_path)])
    runpy.run_path(str(ROOT / "docs/examples/pruned_bert.py"), run_name="__main__")
    output = capfd.readouterr().out
    assert "sparse layers: 6\n" in output
    assert float(re.search(r"largest difference: (.*)", output)[1]) < 1e-5


def test_every_make_target_is_described():
    targets = re.search(r"^\.PHONY: (.*)", read(ROOT / "Makefile"), re.MULTILINE)[1].split()
    assert sorted(re.findall(r"^\| `make (\S+)`", read(ROOT / "docs/contributing.md"), re.MULTILINE)) == sorted(targets)


def test_every_suite_of_the_benchmark_is_described():
    section = read(ROOT / "docs/bench.md").split("## Suites")[1].split("## ")[0]
    table = "".join(re.findall(r"^\|.*", section, re.MULTILINE))
    assert sorted(re.findall(r"`(\w+)`", table)) == sorted(suites.names())


def test_every_generated_matrix_is_described():
    paragraph = read(ROOT / "docs/bench.md").split("Generated matrices")[1].split("\n\n")[0]
    assert sorted(re.findall(r"`([\w-]+)`", paragraph)) == sorted(GENERATORS)


def test_the_files_that_the_architecture_page_names_exist():
    folders = (ROOT / name for name in ("sparseops", "src_c", "src_cuda", "tests"))
    paths = [path.as_posix() for folder in folders for path in folder.rglob("*.*")]
    named = re.findall(r"`([a-z_/]+\.(?:py|pyx|c|h|cuh))`", read(ROOT / "docs/architecture.md"))
    assert len(named) > 30
    assert [name for name in named if not any(path.endswith(f"/{name}") for path in paths)] == []


def test_the_reference_has_every_public_module():
    listed = re.findall(r"^::: (\S+)", read(ROOT / "docs/api.md"), re.MULTILINE)
    assert listed == ["sparseops", *PUBLIC_MODULES]


@pytest.mark.parametrize("module", [marked(each) for each in ("sparseops", *PUBLIC_MODULES)])
def test_docstring_examples_give_what_they_show(module):
    skip_without_libraries(module)
    public, runner = import_module(module), doctest.DocTestRunner()
    for name in set(public.__all__) - {"__version__"}:
        for test in doctest.DocTestFinder().find(getattr(public, name), name, False, {"np": np, "so": so}):
            runner.run(test)
    assert runner.failures == 0
    assert runner.tries > len(public.__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
