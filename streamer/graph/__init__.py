"""Ids, histories, excitation, meta-path instances and negatives, in flat arrays."""
