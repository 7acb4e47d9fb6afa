"""What every layer shares: dtypes, array types, broadcasting, and the hook for libraries that follow calls."""
