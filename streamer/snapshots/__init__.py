"""Snapshots of the embeddings, each of which appears whole or not at all."""
