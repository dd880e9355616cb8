"""`local`: a Hugging Face model in this process. Only the engine's thread imports torch."""
