"""Turns a model with fixed input shapes into one that TVM imports correctly, or says why it can't be done."""

from tvmflow.models.repair.prepare import Cuts, Prepared, prepare

__all__ = ["Cuts", "Prepared", "prepare"]
