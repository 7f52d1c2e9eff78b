"""A worker's entry point: finds the function that does a job."""

import pkgutil
from typing import Any

from tvmflow.domain.jobs import Job
from tvmflow.runtime.cuda_toolkit import use_pip_toolkit

# By name, so that a worker imports only what its jobs need.
HANDLERS = {
    "DescribeTarget": "target:describe_target",
    "Probe": "probe:probe",
    "MeasureRoofline": "measure.roofline:measure_roofline",
    "ExtractTasks": "graph.lowering:extract_tasks",
    "SplitWorkload": "graph.split:split_workload",
    "Propose": "search.propose:propose",
    "Build": "compiler.kernel:build_kernel",
    "Measure": "measure.kernel:measure_kernel",
    "Compile": "compiler.model:compile_model",
    "DescribeOutputs": "measure.outputs:describe_outputs",
    "FindDivergence": "measure.divergence:find_divergence",
    "CheckModel": "measure.model_check:check_model",
    "TimeModel": "measure.model_timing:time_model",
    "ProfileModel": "measure.profile:profile_model",
    "OnDevice": "remote.visit:visit",
}


def handle(job: Job[Any]) -> object:
    use_pip_toolkit()
    return pkgutil.resolve_name(f"tvmflow.native.{HANDLERS[type(job).__name__]}")(job)
