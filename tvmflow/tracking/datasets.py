"""The datasets that a training run logged. Their sources are left out, since an address may be private."""

from mlflow import MlflowClient

from tvmflow.runtime.origin import Dataset
from tvmflow.tracking.queries import if_visible

CONTEXT = "mlflow.data.context"


def datasets_of(client: MlflowClient, run_id: str | None) -> tuple[Dataset, ...]:
    """A run that is gone, or hidden from this account, has none."""
    run = if_visible(client.get_run, run_id) if run_id else None
    return tuple(
        Dataset(one.dataset.name, one.dataset.digest, {tag.key: tag.value for tag in one.tags}.get(CONTEXT))
        for one in (run.inputs.dataset_inputs if run and run.inputs else ())
    )
