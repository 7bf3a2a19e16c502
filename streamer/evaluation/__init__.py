"""How well the engine does on a file: its later events predicted, and its nodes classified."""
