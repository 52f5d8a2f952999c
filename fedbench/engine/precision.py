"""Mixed precision, and the loss scale that keeps fp16 gradients in range."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Self

import torch
from torch import Tensor

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}

# This is below torch's 2**16, because a small client has too few steps to search for the scale.
INITIAL_SCALE = 2.0**12
CLEAN_STEPS_TO_GROW = 2000


def autocast(device: torch.device, precision: str) -> AbstractContextManager[object]:
    dtype = _DTYPES.get(precision)
    return torch.autocast(device.type, dtype) if dtype else nullcontext()


class LossScale:
    """The fp16 loss scale. When a gradient overflows, it halves and that step is skipped.

    Unlike torch's GradScaler it allows several backward passes in a step, and it belongs to
    the run: every visit of a round starts from the same scale.
    """

    def __init__(self, scale: Tensor, clean_steps: Tensor) -> None:
        self.scale, self.clean_steps = scale, clean_steps

    @classmethod
    def initial(cls, device: torch.device) -> Self:
        return cls(torch.tensor(INITIAL_SCALE, device=device), torch.zeros((), device=device))

    def copy(self) -> "LossScale":
        return LossScale(self.scale.clone(), self.clean_steps.clone())

    def load(self, other: "LossScale") -> None:
        self.scale.copy_(other.scale)
        self.clean_steps.copy_(other.clean_steps)

    def observe(self, gradient: Tensor) -> Tensor:
        """Update the scale in place. Return 1 if the step must be skipped, and 0 otherwise."""
        overflowed = ~gradient.isfinite().all()
        grows = ~overflowed & (self.clean_steps + 1 >= CLEAN_STEPS_TO_GROW)
        self.scale.mul_(torch.where(overflowed, 0.5, torch.where(grows, 2.0, 1.0)))
        self.clean_steps.add_(1).masked_fill_(overflowed | grows, 0)
        return overflowed.float()

    def after(self, cohort: Sequence["LossScale"]) -> "LossScale":
        """Merge the cohort's scales after a round. An overflow in any client lowers the scale.

        Otherwise the clean steps are summed, so that small clients do not keep the scale low.
        """
        scales = torch.stack([each.scale for each in cohort])
        steps = self.clean_steps + sum(each.clean_steps - self.clean_steps for each in cohort)
        scale = torch.where(scales.min() < self.scale, scales.min(), scales.max())
        return LossScale(scale, torch.where(scale == self.scale, steps, 0.0))
