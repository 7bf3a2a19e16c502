"""The encoders with weights: one interface, one neighbourhood batch, one attention."""
