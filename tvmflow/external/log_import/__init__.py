"""Reads what TVM's tuners leave behind, of any release. It imports neither TVM nor MLflow.

`read` gives the `PastWork` of each target in a file or a folder. `pairing.pair_tasks` finds our task for
each of its tasks, and `past_journal` writes the journal that the work would have had.
"""

from tvmflow.external.log_import.past import PastTask, PastTrial, PastWork
from tvmflow.external.log_import.reading import read

__all__ = ["PastTask", "PastTrial", "PastWork", "read"]
