"""What `torch.compile` must be told. Telling it takes seconds to load it, so this is imported only as it traces."""

import torch

from sparseops._integrations.torch.routes import transformed_flat

torch.compiler.allow_in_graph(transformed_flat)
