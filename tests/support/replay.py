"""Counts the decoder passes that a proposer would leave for an answer that is known."""

import numpy as np


def passes_for(tokens, proposer):
    """The passes, and the draft tokens that were verified in them. The proposer has an empty prompt."""
    done, passes, drafted = 1, 1, 0
    while done < len(tokens):
        draft = proposer.propose(np.array(tokens[:done]), len(tokens) - done - 1, is_shared=False)
        accepted = next((at for at, token in enumerate(draft) if token != tokens[done + at]), len(draft))
        done, passes, drafted = done + accepted + 1, passes + 1, drafted + len(draft)
    return passes, drafted
