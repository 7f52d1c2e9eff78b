"""Reads what TVM's tuners leave behind, of any release, with neither TVM nor MLflow."""

from tvmflow.tuning_logs.past import PastTask, PastTrial, PastWork
from tvmflow.tuning_logs.reading import read

__all__ = ["PastTask", "PastTrial", "PastWork", "read"]
