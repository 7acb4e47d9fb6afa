"""Python runs this ahead of a program that `sparseops run` starts. It leaves no trace of itself."""

import os
import sys

if __name__ == "sitecustomize":
    sys.path.remove(os.path.dirname(__file__))
    exec(os.environ.pop("SPARSEOPS_STARTUP"), {"__name__": "sparseops startup"})
    del sys.modules[__name__]
    __import__(__name__)  # The installation's own. If it has none, Python expects the ImportError.
