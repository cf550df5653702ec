"""Prediction, the exported estimator, blending and permutation importance."""
