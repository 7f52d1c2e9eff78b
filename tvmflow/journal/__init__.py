"""The append-only account of a run, and the state that it folds to."""
