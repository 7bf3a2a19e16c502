"""Kafka topics as a source, and as a destination for a file's events."""
