"""Fast sparse, graph and broadcast kernels for NumPy, SciPy, PyTorch and CuPy arrays."""

import sparseops._integrations.torch.tracker as _tracker  # noqa: F401  # It registers itself.
from sparseops._api import batch as _batch
from sparseops._api import devices as _devices
from sparseops._api import elementwise as _elementwise
from sparseops._api import graph as _graph
from sparseops._api import groups as _groups
from sparseops._api import matrix as _matrix
from sparseops._api import products as _products
from sparseops._api import runtime as _runtime
from sparseops._api import spgemm as _spgemm
from sparseops._api.batch import *  # noqa: F403
from sparseops._api.devices import *  # noqa: F403
from sparseops._api.elementwise import *  # noqa: F403
from sparseops._api.graph import *  # noqa: F403
from sparseops._api.groups import *  # noqa: F403
from sparseops._api.matrix import *  # noqa: F403
from sparseops._api.products import *  # noqa: F403
from sparseops._api.runtime import *  # noqa: F403
from sparseops._api.spgemm import *  # noqa: F403
from sparseops._integrations.report import report
from sparseops._integrations.switch import accelerate
from sparseops._version import __version__

__all__ = ["__version__", "accelerate", "report"]
__all__ += _batch.__all__
__all__ += _devices.__all__
__all__ += _elementwise.__all__
__all__ += _graph.__all__
__all__ += _groups.__all__
__all__ += _matrix.__all__
__all__ += _products.__all__
__all__ += _runtime.__all__
__all__ += _spgemm.__all__
