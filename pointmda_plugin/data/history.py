"""What a checkpoint knows about data, so that no file that it was trained on is ever tested."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..errors import UserError
from .manifest import STRIPS, FileRecord


def get_label_names(
    classes: Sequence[str], preprocessing: Mapping[str, Any], category: str | None
) -> dict[int, str]:
    """A model's class names by label value, in order: of one category's parts, or of scenes."""
    values, parts = preprocessing.get("labels", ()), preprocessing.get("parts")
    indices = parts.get(category, ()) if parts else range(len(values)) if not category else ()
    return {values[i]: classes[i].removeprefix(f"{category}/") for i in indices}


@dataclass(frozen=True, kw_only=True)
class DataHistory:
    """The data of the weights that a run starts from. The default is that of a new model.

    Attributes:
        files: the manifest of the checkpoint's run.
        ancestor_hashes: the training files of the runs that it was fine-tuned from.
        is_complete: False for a checkpoint of format 1 whose files could not be identified.
        is_same_directory: whether the run's `data_dir` is the checkpoint's.
        is_same_split: whether `folds`, `fold` and `split_seed` are the checkpoint's.
        is_test_only: whether the run only tests, so that every unseen file can be scored.
        classes, preprocessing: the checkpoint's entries.
    """

    files: Sequence[FileRecord] = ()
    ancestor_hashes: frozenset[str] = frozenset()
    is_complete: bool = True
    is_same_directory: bool = False
    is_same_split: bool = True
    is_test_only: bool = False
    classes: Sequence[str] = ()
    preprocessing: Mapping[str, Any] = field(default_factory=dict)

    @property
    def trained_hashes(self) -> frozenset[str]:
        return self.ancestor_hashes | {file.sha256 for file in self.files if file.split != "test"}

    def find_previous_splits(self, files: Sequence[FileRecord]) -> list[str | None]:
        """Each file's split in the checkpoint's run; None for a file that it never saw."""
        by_hash = dict.fromkeys(self.ancestor_hashes, "train")
        by_hash |= {file.sha256: file.split for file in self.files}
        # In the same data set, a file that was edited (relabelled, say) is still the same object.
        is_same_data = self.is_same_directory or {f[:2] for f in files} & {
            f[:2] for f in self.files
        }
        by_path = {file.path: file.split for file in self.files} if is_same_data else {}
        return [by_hash.get(file.sha256, by_path.get(file.path)) for file in files]

    def check_no_leak(self, files: Sequence[FileRecord]) -> None:
        leaked = [
            file.path
            for file, previous in zip(files, self.find_previous_splits(files), strict=True)
            if file.split in ("test", STRIPS)
            and previous not in (None, "test")
            and not (previous == file.split and self.is_same_split)
        ]
        if leaked:
            raise UserError(
                f"The checkpoint was trained or validated on {len(leaked)} of the test files, such "
                f"as {leaked[0]}. Remove them from the test set, or use the checkpoint's own split."
            )

    def get_label_names(self, category: str | None = None) -> dict[int, str]:
        return get_label_names(self.classes, self.preprocessing, category)

    def extend_groups(self, groups: Sequence[str]) -> list[str]:
        """The sorted classes or categories. A test set may lack some of the checkpoint's."""
        known = list(self.preprocessing.get("parts", self.classes))
        return known if self.is_test_only and {*groups} <= {*known} else sorted({*groups})
