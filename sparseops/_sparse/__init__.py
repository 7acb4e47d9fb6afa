"""What a sparse matrix is made of: a pattern and values."""
