"""Intensities, encoders and optimisers: tensors in, tensors out."""
