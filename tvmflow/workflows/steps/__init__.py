"""The parts that workflows are made of. None is a command, and none imports a workflow."""
