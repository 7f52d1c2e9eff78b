"""A model from its text to a checked build, in the test's own process."""

from tests.models.graphs import load
from tests.support.first_build import first_compiled, this_machine
from tvmflow.compiler.dispatch import handle
from tvmflow.compiler.measure.libraries import open_model
from tvmflow.domain.model_jobs import CheckModel


class Built:
    def __init__(self, model, folder, **settings):
        self.loaded = load(model, folder, **settings)
        self.files = self.loaded.save(folder / "saved")
        self.compiled = first_compiled(self.files, folder)
        self.model = open_model(self.compiled, this_machine())
        self.kinds = [step.kind for step in self.compiled.library.entries[0].steps]

    def __call__(self, **inputs):
        return list(self.model(inputs).values())

    def check(self, compiled=None):
        return handle(
            CheckModel(compiled=compiled or self.compiled, model=self.files, environment=this_machine())
        )
