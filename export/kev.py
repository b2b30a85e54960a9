"""KEV. The export fetches the base model that head.pt names, and merges the adapter into it."""

import sys

import ovgenai


def main(out: str, model: str = "jaredpalmer/kev-4b") -> None:
    session = ovgenai.DecisionSession(ovgenai.export_model(model, out, weights="int8"))
    print(
        session.run({"state": "Charged twice.", "questions": {"urgent": {"type": "noul", "instructions": "Urgent?"}}})
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
