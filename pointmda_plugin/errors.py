"""The exception that commands print as one message, with no traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class UserError(ValueError):
    """An invalid cfg, file or argument."""


def find_closest_name(name: object, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The choice most similar to `name`, ignoring case; None if no similarity reaches `cutoff`."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(str(name).lower(), by_lowercase, n=1, cutoff=cutoff)
    return by_lowercase[matches[0]] if matches else None


def build_choice_error(kind: str, name: object, choices: Iterable[str]) -> UserError:
    """The error for a `name` that is not among `choices`. It suggests the closest, or lists all."""
    options = sorted(choices)
    match = find_closest_name(name, options)
    hint = f"Did you mean '{match}'?" if match else f"Choose from: {', '.join(options)}."
    return UserError(f"Unknown {kind} '{name}'. {hint}")


class FileReadError(UserError):
    """A file is unreadable. The message names it."""


class EmptyCloudError(FileReadError):
    """A valid file has no usable point."""


class DivergenceError(UserError):
    """The loss, the weights or the logits are not finite."""


@contextmanager
def report_invalid_arguments(subject: str) -> Iterator[None]:
    """Convert what the host's factories raise for invalid cfg values into a `UserError`."""
    try:
        yield
    except (TypeError, ValueError, LookupError, AttributeError, AssertionError) as error:
        raise UserError(f"Cannot build {subject}: {error}") from error


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether `error` or its cause is a failed allocation. torch raises `RuntimeError` for those."""
    if error is None:
        return False
    has_message = any(text in str(error) for text in ("can't allocate memory", "out of memory"))
    is_direct = isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and has_message)
    return is_direct or is_out_of_memory(error.__cause__)
