"""A named cfg with its overrides: one row of a benchmark or a comparison."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..config import Config, read_config
from ..config.loading import parse_overrides
from ..errors import UserError


class RunSpec(NamedTuple):
    name: str
    path: str
    overrides: dict[str, Any]
    row_name: str | None = None  # shared by the folds of a cross-validation
    fold: Any = None

    def with_overrides(self, overrides: dict[str, Any]) -> "RunSpec":
        return self._replace(overrides=self.overrides | overrides)

    def read_config(self) -> Config:
        return read_config(self.path, self.overrides)


def _split_arguments(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """The cfgs, and the overrides that they share."""
    cfgs: list[str] = []
    overrides: list[str] = []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        is_value = previous.startswith("--") and "=" not in previous and previous != "--cfg"
        is_key = argument.startswith("--") or "=" in argument.partition(".yaml@")[0]
        is_key &= not os.path.isfile(re.sub(r"\.yaml@.*", ".yaml", argument))
        if argument != "--cfg":
            (overrides if is_value or is_key else cfgs).append(argument)
    return cfgs, overrides


def parse_run_specs(arguments: Sequence[str], default_cfgs: Sequence[str] = ()) -> list[RunSpec]:
    """Parse cfgs, each as `a.yaml@key=value@key=value`, and shared `key=value` overrides."""
    cfgs, shared = _split_arguments(arguments)
    if not (cfgs := cfgs or [*default_cfgs]):
        raise UserError("At least one cfg is required.")
    if len(set(cfgs)) < len(cfgs):
        raise UserError("The same cfg is given twice.")
    parsed = []
    for cfg in cfgs:
        head, suffix, tail = cfg.partition(".yaml@")
        parsed.append((Path(head + suffix[:-1]), tail.split("@") if tail else []))
    stem_counts = Counter(path.stem for path in {path for path, _ in parsed})
    specs = []
    for path, overrides in parsed:
        stem = path.stem if stem_counts[path.stem] == 1 else path.with_suffix("").as_posix()
        name = " ".join([stem, *(text.removeprefix("model.encoder_args.") for text in overrides)])
        specs.append(RunSpec(name, str(path), parse_overrides(shared) | parse_overrides(overrides)))
    return specs
