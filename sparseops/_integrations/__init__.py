"""What builds on the public functions to serve other libraries: the switch, PyTorch, PyG, Paddle and Dask."""
