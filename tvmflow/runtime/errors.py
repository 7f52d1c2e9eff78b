"""What loading and calling a model can raise."""


class IncompatibleModelError(RuntimeError):
    """The model can't run on this machine, or its files are damaged. None of its code has run."""


class CallError(ValueError):
    """The arguments don't fit the model's inputs."""
