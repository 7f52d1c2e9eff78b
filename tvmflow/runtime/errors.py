"""What loading and calling a model can raise."""


class IncompatibleModelError(RuntimeError):
    """The model can't run on this machine, its files are damaged, or its results are wrong."""


class CallError(ValueError):
    """The arguments don't fit the model's inputs, or a node can't take their values."""
