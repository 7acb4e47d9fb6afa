"""Write api.md, beside this file, from the docstrings of the public names."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sparseops as so
import sparseops.dask

SECTIONS = {
    "Matrices": ["asparse", "CSR", "CSC", "COO"],
    "Products": ["mv", "matmul", "masked_matmul"],
    "Graphs": ["gsddmm", "gspmm", "edge_softmax", "attention"],
    "Runtime": ["to_device", "set_num_threads", "get_num_threads", "cuda_available", "info"],
}
INTRODUCTION = """# API reference

<!-- Written by make_api.py: change the docstrings, and run it. -->

The examples assume `import numpy as np` and `import sparseops as so`. Every other name in the package is private, apart
from `so.__version__`."""


def signature(function: Any) -> str:
    """Without annotations, and without `self`."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters if p.name != "self"]))


def markdown(text: str) -> str:
    return text.replace("``", "`")


def fields(body: str) -> Iterator[str]:
    """A list item for each unindented line of a docstring's section, with the indented ones that follow it."""
    for field in re.split(r"\n(?=\S)", body):
        head, *rest = map(str.strip, field.splitlines())
        name, separator, kind = head.partition(" : ")
        label = f"`{name}`: {kind}" if separator else head
        yield markdown(f"- {label}. {' '.join(rest)}".rstrip())


def entry(name: str, value: Any) -> Iterator[str]:
    summary, *sections = re.split(r"\n\n(\w+)\n-+\n", inspect.getdoc(value) or "")
    yield from (f"### {name}", f"`so.{name}{signature(value)}`", markdown(summary))
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        yield f"```pycon\n{body}\n```" if title == "Examples" else f"{title}:\n\n" + "\n".join(fields(body))


def members() -> str:
    """A table of what the matrix classes have."""
    rows = ["| member | |", "| --- | --- |"]
    for name in sorted({name for kind in (so.CSR, so.COO) for name in dir(kind) if name[0] != "_"}, key=str.lower):
        member = getattr(so.CSR if hasattr(so.CSR, name) else so.COO, name)
        call = "" if isinstance(member, property) else signature(member)
        rows.append(f"| `{name}{call}` | {markdown(' '.join((inspect.getdoc(member) or '').split()))} |")
    return "\n".join(rows)


def page() -> str:
    listed = {"__version__", *(name for names in SECTIONS.values() for name in names)}
    sections = SECTIONS | {"Elementwise": [name for name in so.__all__ if name not in listed]}
    blocks = [INTRODUCTION]
    for title, names in sections.items():
        blocks += [f"## {title}", *(block for name in names for block in entry(name, getattr(so, name)))]
        if title == "Matrices":
            blocks += ["### Attributes and methods", members()]
    blocks += ["## Dask", "These need `import sparseops.dask`."]
    for name in sparseops.dask.__all__:
        blocks += entry(f"dask.{name}", getattr(sparseops.dask, name))
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
