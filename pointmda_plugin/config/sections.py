"""The sections of a cfg that hold the model's input and output sizes."""

from functools import reduce

from .frozen import Config


def get_section(cfg: Config, key: str) -> Config:
    return reduce(Config.__getitem__, key.split("."), cfg)


def find_input_section(cfg: Config) -> str:
    """The dotted key of the section with `in_channels`."""
    key = "model.encoder_args" if cfg.model.get("encoder_args") else "model"
    return f"{key}.backbone" if get_section(cfg, key).get("backbone") else key


def find_output_section(cfg: Config) -> str:
    """The dotted key of the section with `num_classes`."""
    return next((f"model.{n}" for n in ("cls_args", "backbone") if cfg.model.get(n)), "model")
