"""The manual's examples run, its links lead somewhere, and its reference matches the docstrings."""

import doctest
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import sparseops as so

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def read(page):
    return page.read_text(encoding="utf-8")


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", read(page), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page, "python")], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    """The blocks of a page share their names. They go in a file, since torch.compile reads source."""
    script = tmp_path / "examples.py"
    script.write_text("\n".join(examples(page, "python")), encoding="utf-8")
    runpy.run_path(str(script))


def test_reference_is_up_to_date():
    assert read(ROOT / "docs/api.md") == runpy.run_path(str(ROOT / "docs/make_api.py"))["page"](), "run make_api.py"


def test_docstring_examples_give_what_they_show():
    import sparseops.dask  # noqa: F401

    text = "\n".join(examples(ROOT / "docs/api.md", "pycon"))
    test = doctest.DocTestParser().get_doctest(text, {"np": np, "so": so}, "api.md", None, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert failed == 0
    assert attempted > len(so.__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
