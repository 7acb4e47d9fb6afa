"""Prune DistilBERT, swap its layers for sparse ones, save it, and load it in a new process.

It needs `pip install transformers`. Pruning without retraining spoils a model's answers: this shows only that the
sparse model gives those of the pruned dense one.
"""

import argparse
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import torch
from torch import nn
from torch.nn.utils import prune
from transformers import AutoModelForMaskedLM, AutoTokenizer

import sparseops.nn

TEXTS = [
    "Most of a trained network's weights are so small that it hardly misses them.",
    "A sparse layer stores only the others, and multiplies only by those.",
]


def encode(model: nn.Module, tokens: dict[str, torch.Tensor], label: str) -> torch.Tensor:
    with torch.no_grad():
        seconds = min(timeit.repeat(lambda: model(**tokens), number=1, repeat=10))
        print(f"{label}: {seconds * 1e3:.1f} ms")
        return model(**tokens).logits


def prune_and_save(name: str, sparsity: float, folder: Path) -> None:
    model = AutoModelForMaskedLM.from_pretrained(name).eval()
    for layer in model.base_model.modules():
        if isinstance(layer, nn.Linear):
            prune.remove(prune.l1_unstructured(layer, "weight", sparsity), "weight")
    tokens = dict(AutoTokenizer.from_pretrained(name)(TEXTS, padding=True, return_tensors="pt"))
    torch.save((tokens, encode(model, tokens, "pruned dense model")), folder / "expected.pt")

    sparseops.nn.sparsify(model, min_sparsity=sparsity).save_pretrained(folder)


def load_and_compare(folder: Path, sparsity: float) -> None:
    # The folder holds ordinary dense weights, so this needs sparseops only to be fast.
    model = sparseops.nn.sparsify(AutoModelForMaskedLM.from_pretrained(folder), min_sparsity=sparsity).eval()

    tokens, expected = torch.load(folder / "expected.pt")
    result = encode(model, tokens, "sparse model, in a new process")
    print(f"sparse layers: {sum(isinstance(each, sparseops.nn.SparseLinear) for each in model.modules())}")
    print(f"largest difference: {(result - expected).abs().max():.1e}")
    torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased", help="a name on the hub, or a folder")
    parser.add_argument("--sparsity", type=float, default=0.8, help="the share of each layer's weights to prune")
    parser.add_argument("--load", type=Path, help="only load and check the model that is saved in this folder")
    arguments = parser.parse_args()
    if arguments.load:
        load_and_compare(arguments.load, arguments.sparsity)
        return
    with tempfile.TemporaryDirectory() as folder:
        prune_and_save(arguments.model, arguments.sparsity, Path(folder))
        subprocess.run([sys.executable, __file__, "--load", folder, f"--sparsity={arguments.sparsity}"], check=True)


if __name__ == "__main__":
    main()
