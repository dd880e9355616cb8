"""One module per model service or agent, behind one base class."""
