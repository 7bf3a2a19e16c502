"""Measurements of streamer and its peers. Run them on a quiet machine."""
