"""A worker's entry point: finds the function that does a job."""

import pkgutil
import re
from typing import Any

from tvmflow.domain.divergence_job import FindDivergence
from tvmflow.domain.jobs import Job
from tvmflow.domain.model_jobs import CheckModel, FindBatch, ProfileModel, TimeModel
from tvmflow.domain.precision_jobs import OnSamples
from tvmflow.errors import MachineError
from tvmflow.runtime.cuda_toolkit import use_pip_toolkit

NUMBER = re.compile(r"(?<![\w./])\d[\d.]*(e[+-]?\d+)?")

# By name, so that a worker imports only what its jobs need.
HANDLERS = {
    "DescribeTarget": "target.describe:describe_target",
    "Probe": "measure.probe:probe",
    "MeasureRoofline": "measure.roofline:measure_roofline",
    "ExtractTasks": "pipeline:extract_tasks",
    "SplitWorkload": "lowering.split:split_workload",
    "Propose": "search.propose:propose",
    "Build": "codegen.kernel:build_kernel",
    "ShowCode": "codegen.listing:show_code",
    "Measure": "measure.kernel:measure_kernel",
    "Compile": "codegen.model:compile_model",
    "DescribeOutputs": "measure.outputs:describe_outputs",
    "FindDivergence": "check.divergence:find_divergence",
    "CheckModel": "check.model_check:check_model",
    "TimeModel": "measure.model_timing:time_model",
    "ProfileModel": "measure.profile:profile_model",
    "FindBatch": "check.batch:find_batch",
    "WriteExpected": "check.expected:write_expected",
    "WriteCases": "check.cases:write_cases",
    "ObserveRanges": "accuracy.ranges:observe_ranges",
    "SimulateError": "accuracy.error:simulate_error",
    "MeasureError": "accuracy.error:measure_error",
    "TryMixes": "accuracy.mixes:try_mixes",
    "HashModule": "frontend.sources:hash_module",
    "OnDevice": "rpc.on_device:run_on_device",
}


def handle(job: Job[Any]) -> object:
    use_pip_toolkit()
    try:
        return pkgutil.resolve_name(f"tvmflow.compiler.{HANDLERS[type(job).__name__]}")(job)
    except Exception as error:
        if _reads_private_samples(getattr(job, "job", job)):
            _withhold_numbers(error)
        raise


def _reads_private_samples(job: Job[Any]) -> bool:
    return (
        isinstance(job, CheckModel | TimeModel | ProfileModel | FindDivergence | FindBatch | OnSamples)
        and job.model.private
    )


def _withhold_numbers(error: BaseException | None) -> None:
    """A job's error goes into the store, and another library's may quote the values that caused it."""
    while error is not None:
        if not isinstance(error, MachineError):
            error.args = tuple(
                NUMBER.sub("#", part) if isinstance(part, str) else part for part in error.args
            )
        error = error.__cause__ or error.__context__
