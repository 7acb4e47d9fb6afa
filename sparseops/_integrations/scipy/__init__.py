"""What the switch takes from SciPy and scikit-learn, and what it does about their BLAS."""
