"""Gradient rules. Each is made of other operations, and serves any framework that can call those."""
