"""How well the engine predicts a file's later events."""
