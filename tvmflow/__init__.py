"""Tune models with Apache TVM; track, verify and register them with MLflow."""

__version__ = "0.1.0"
