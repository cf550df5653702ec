"""Hydra composition: from overrides and YAML files to specs. This is the only package that imports Hydra."""
