"""The quantisation report of a component: for the manifest, for the terminal, and as a warning."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from ovgenai.graphs.rounding_error import LARGE_BULK_ERROR, RoundingError, relative_error

LARGE_OUTPUT_ERROR = 0.1
LARGE_DIVERGENCE = 0.25
"""The divergence that counts as large, in nats a token."""

_LABELS = {
    "weight_error": "weight error {:.2%}",
    "output_error": "output error {:.2%}",
    "top1_agreement": "top-1 agreement {:.1%}",
    "kl_divergence": "KL divergence {:.2g}",
    "uncalibrated_kl_divergence": "{:.2g} without calibration",
}


@dataclass(frozen=True)
class Report:
    weights: str
    figures: dict[str, float] = field(default_factory=dict)
    matrices: Sequence[RoundingError] = ()
    is_calibrated: bool = False

    @classmethod
    def of_rounding(cls, kind: str, matrices: Sequence[RoundingError]) -> Self:
        if not matrices:
            return cls(kind)
        if kept := Counter(matrix.kind for matrix in matrices if matrix.is_unchanged):
            counts = ", ".join(f"{count} in {name}" for name, count in sorted(kept.items()))
            [(most, _)] = kept.most_common(1)
            kind = f"{most} from the checkpoint's own integers ({counts}) and {len(matrices) - kept.total()} in {kind}"
        if widened := sum(matrix.is_widened for matrix in matrices):
            kind += f" with {widened} of {len(matrices)} matrices in f16"
        figures = {
            "weight_error": relative_error(np.sum([matrix.squares for matrix in matrices], 0)),
            "worst_bulk_error": max(matrix.bulk for matrix in matrices),
        }
        return cls(kind, figures, matrices)

    @property
    def record(self) -> dict[str, Any]:
        record: dict[str, Any] = {"weights": self.weights}
        record |= {name: float(f"{value:.3g}") for name, value in self.figures.items()}
        if widened := [matrix.name for matrix in self.matrices if matrix.is_widened]:
            record["kept_in_f16"] = list(dict.fromkeys(widened))
        return record | ({"calibrated": True} if self.is_calibrated else {})

    @property
    def is_output_far(self) -> bool:
        limits = {"output_error": LARGE_OUTPUT_ERROR, "kl_divergence": LARGE_DIVERGENCE}
        return not all(self.figures.get(name, 0) <= limit for name, limit in limits.items())  # so NaN is far

    def line(self, component: str) -> str:
        figures = [label.format(self.figures[name]) for name, label in _LABELS.items() if name in self.figures]
        return ", ".join([f"{component}: {self.weights}", *figures])

    def warning(self, component: str) -> str | None:
        remedy = "Try --weights auto, which widens what int8 harms, or --weights f16."
        if self.weights.startswith("int4"):
            remedy = f"Try a smaller --group-size{'' if self.is_calibrated else ', --calibrate'} or --weights auto."
        if self.is_output_far:
            return f"Quantising changed the output a lot on the calibration data ({self.line(component)}). {remedy}"
        if self.figures.get("kl_divergence", 0) > self.figures.get("uncalibrated_kl_divergence", np.inf):
            return f"Calibration did harm ({self.line(component)}). Give it more pictures or text, or leave it out."
        if harmed := [matrix for matrix in self.matrices if matrix.bulk > LARGE_BULK_ERROR]:
            worst = max(harmed, key=lambda matrix: matrix.bulk)
            return (
                f"Rounding harms {len(harmed)} of the {len(self.matrices)} matrices in {component}. In {worst.kind}, "
                f"outliers leave the other weights of {worst.name} with an error of {worst.bulk:.0%}. {remedy}"
            )
        return None
