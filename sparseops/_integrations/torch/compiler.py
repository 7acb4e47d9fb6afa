"""What `torch.compile` must be told. Import this only once the compiler is loaded, since that takes seconds."""

import torch

from sparseops._integrations.torch.routes import transformed_flat

torch.compiler.allow_in_graph(transformed_flat)
