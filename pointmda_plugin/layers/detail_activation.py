"""Detail Activation: Eq. 1 of the paper, and the ramp that enables its bands during training."""

import math

import torch
from torch import Tensor, nn

from .. import ops
from ..errors import UserError, build_choice_error
from .offset_units import CentreLength, CloudLength, StageLength

MAX_LEVELS = 24  # a higher band's phase is finer than float32 resolution
OFFSET_UNITS = ("cloud", "stage", "centre")


class DetailActivation(nn.Module):
    """For each coordinate p and l = 0..L-1: w_l sin(2^l pi s p), w_l cos(2^l pi s p).

    The ramp gives w_l = (1 - cos(pi clamp(t (L - 1) - l + 1, 0, 1))) / 2, where t is the buffer
    `progress`: 1 in a new module, which makes every w_l 1.

    Args:
        levels: L. With 0, the control without DA: only p, divided by a typical length.
        frequency_scale: s.
        append_raw: add p itself as three more channels.
        channels_first: take (B,3,...) and return (B,C,...), instead of (...,3) and (...,C).
        offset_unit: `cloud` encodes p in the cloud's own units, as the paper does. The others
            encode u = p / d with s / 4 for s, and always append u. With `stage`, d is measured on
            the first training batch and stored; with `centre`, it is the mean length of each
            centre's (K,3) offsets.

    The result is float32 under any autocast, since phases reach thousands of radians.
    Raises `UserError` for an invalid argument.
    """

    progress: Tensor
    ramp_starts: Tensor

    def __init__(
        self,
        levels: int,
        frequency_scale: float = 1.0,
        append_raw: bool = False,
        channels_first: bool = False,
        offset_unit: str = "cloud",
    ) -> None:
        super().__init__()
        if not isinstance(levels, int) or not 0 <= levels <= MAX_LEVELS:
            raise UserError(f"levels must be an integer from 0 to {MAX_LEVELS}, got {levels!r}")
        if not 0 < frequency_scale < math.inf:
            raise UserError(f"frequency_scale must be positive, got {frequency_scale!r}")
        if offset_unit not in OFFSET_UNITS:
            raise build_choice_error("offset_unit", offset_unit, OFFSET_UNITS)
        self.levels, self.channels_first, self.offset_unit = levels, channels_first, offset_unit
        self.frequency_scale = float(frequency_scale)
        self.unit: nn.Module | None
        if offset_unit == "cloud":
            self.unit = None if levels else CloudLength()
            self.encoding = ops.Encoding(levels, self.frequency_scale, append_raw or levels == 0)
        else:
            self.unit = StageLength() if offset_unit == "stage" else CentreLength()
            self.encoding = ops.Encoding(levels, self.frequency_scale / 4, True)
        self.out_channels = self.encoding.channels
        bands = [band for band in range(levels) for _ in ("sin", "cos")] * 3
        raw = [0] * (self.out_channels - len(bands))  # weighted like band 0
        self.register_buffer("ramp_starts", 1 - torch.tensor(bands + raw), persistent=False)
        self.register_buffer("progress", torch.ones(()))

    def compute_channel_weights(self) -> Tensor:
        """Return w_l for each output channel, using (1 - cos(pi a)) / 2 = sin(pi a / 2)^2."""
        a = torch.add(self.ramp_starts, self.progress, alpha=max(self.levels - 1, 0)).clamp(0, 1)
        return torch.sin(math.pi / 2 * a).square()

    def normalize(self, p: Tensor) -> Tensor:
        """Express (...,3) offsets in `offset_unit`."""
        return p if self.unit is None else p / self.unit(p)

    def forward(self, p: Tensor) -> Tensor:
        p = p.movedim(1, -1) if self.channels_first else p
        if p.shape[-1] != 3:
            raise ValueError(f"DetailActivation takes 3 coordinates, got {p.shape[-1]}")
        out = ops.encode(self.normalize(p), self.encoding) * self.compute_channel_weights()
        return out.movedim(-1, 1) if self.channels_first else out

    def extra_repr(self) -> str:
        return (
            f"{self.levels}, frequency_scale={self.frequency_scale}, offset_unit={self.offset_unit}"
        )


def set_ramp(model: nn.Module, t: float) -> None:
    """Set the ramp of every DetailActivation in `model`, from 0 (band 0 only) to 1 (all bands)."""
    for layer in model.modules():
        if isinstance(layer, DetailActivation):
            layer.progress.fill_(t)
