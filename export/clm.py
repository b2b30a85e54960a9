"""CLM. Its logits are cosines times 100, so a small error in the backbone shows: measure before going below f16."""

import sys

import ovgenai


def main(out: str, model: str = "Contrastive-LM/CLM-v0.1-8B") -> None:
    session = ovgenai.RankingSession(ovgenai.export_model(model, out, weights="f16"))
    print(session.run({"state": "rain", "instructions": "Pick a plan", "candidates": ["park", "cinema"]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
