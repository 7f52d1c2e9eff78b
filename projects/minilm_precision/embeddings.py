"""The project's own measure of error. A search uses a sentence's embedding, and not each token's state."""

import numpy as np


def change(outputs, reference, sample):
    """Return how far one sentence's embedding has moved, as a share of its length."""
    ours, theirs = (
        (each["last_hidden_state"] * sample["attention_mask"][..., None]).sum(axis=1)
        for each in (outputs, reference)
    )
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
