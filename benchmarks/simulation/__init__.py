"""A simulated target and proposer, and the adapters that put us and GEPA in front of them."""
