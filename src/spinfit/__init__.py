"""Quantitative CEST and DCE MRI."""

__version__ = "0.1.0"
