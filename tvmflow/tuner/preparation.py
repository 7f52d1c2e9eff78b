"""A run's first stage: the model in the run's folder is made to follow the build plan in force."""

from tvmflow import models
from tvmflow.domain.failure import WHOLE_MODEL
from tvmflow.domain.model import ModelFiles
from tvmflow.errors import InputError
from tvmflow.journal import events
from tvmflow.journal.file import Journal
from tvmflow.journal.folder import RunFolder
from tvmflow.resolver import diagnosis, graph_ladder
from tvmflow.tuner.context import StageFailed, TuningContext


def keep_prepared(journal: Journal, folder: RunFolder, model: models.LoadedModel) -> ModelFiles:
    """The first plan is carried out before the run exists, so that bad input leaves no run behind."""
    journal.append(events.StageEntered(stage="prepare"))
    files = model.save(folder.model)
    journal.append(
        events.ModelPrepared(plan=model.plan, model=model.info, computes_in_halves=model.computes_in_halves)
    )
    if model.refused and len(journal.state.graph_attempts) == 1:
        journal.append(events.AttemptFailed(task=WHOLE_MODEL, failure=diagnosis.of_cuts(model.refused)))
        journal.append(graph_ladder.in_onnx_runtime(model.plan))
    return files


def follow_build_plan(context: TuningContext) -> None:
    """Prepare the model again if a remedy has changed the plan."""
    before, plan = context.state.prepared, context.state.build_plan
    if before is None or before.plan == plan:
        return
    context.enter("prepare")
    try:
        again = models.prepare_again(
            context.folder.model, context.settings, lambda: context.environment.on_gpu, plan
        )
    except InputError as error:
        raise StageFailed(diagnosis.of_preparation(error)) from error
    info = before.model.changed(inputs=again.info.inputs, outputs=again.info.outputs)
    if plan.inputs != before.plan.inputs:
        info = info.changed(sha256=again.info.sha256)
    context.journal.append(
        events.ModelPrepared(plan=plan, model=info, computes_in_halves=again.computes_in_halves)
    )
