"""The back ends, which run operations on a device, behind one typed interface."""
