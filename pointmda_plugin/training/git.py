"""The state of the user's repository, which a run records."""

import subprocess
from contextlib import suppress


def get_git_commit() -> str | None:
    """The working directory's commit, with `-dirty` if tracked files differ; None outside git."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=30
        ).stdout.strip()
    return None
