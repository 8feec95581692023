"""Figures. Each function takes arrays or tables and returns a figure."""
