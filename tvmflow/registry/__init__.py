"""Stored models: how a compiled model becomes an MLflow model version, and how it is found again.

Storing: `release` is a run's last stage. `storable` runs the tests that a stored library needs, `flavor`
writes the model's folder with its `signature`, and `upload` logs and registers it.

Aliases: `promotion` decides which aliases a version takes, while it holds the `alias_lock`. It compares the
version with the one that an alias names, by their `interface` and by a `paired_timing`, which runs
`side_by_side` in many processes.

Loading: `download` turns an address into files, and `compiled_folder` gives the part that the loader reads.
`stored_source` and `evidence` let a stored model be checked or built again.

Queries: `model_versions` finds versions and aliases by the `tags` that each version carries, and `listing`
makes rows of them.
"""
