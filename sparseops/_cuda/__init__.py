"""The CUDA driver: devices, contexts, streams and memory. PyCUDA is imported on first use, and only here."""
