"""What users switch on, by passing tensors or by importing a module."""
