"""Bayesian hierarchical models for genetic association studies."""

__version__ = "0.3.0"
