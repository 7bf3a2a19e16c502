"""The one training loop, with its commits and its accounts."""
