"""Downloads and extracts a data set's zip, so that a failure leaves no files behind."""

import logging
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from tqdm import tqdm

from ..errors import UserError

log = logging.getLogger(__name__)

MAX_BYTES = 8 * 2**30
_TIMEOUT_SECONDS = 30
_RETRY_COUNT = 2
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


class _LimitedProgressBar(tqdm):
    """pooch reports each chunk here, which is where the size limit can be enforced."""

    byte_count = 0

    def __bool__(self) -> bool:
        return True

    def reset(self, total: float | None = None) -> None:
        self.byte_count = 0
        super().reset(total)

    def update(self, n: float = 1) -> None:
        self.byte_count += int(n)
        if max(self.byte_count, self.total or 0) > MAX_BYTES:
            raise OSError(f"the file exceeds the limit of {MAX_BYTES >> 30} GiB")
        super().update(n)


def _fetch_archive(url: str, checksums: Sequence[str], directory: str) -> Path:
    """`checksums` are `sha256:HEX`, `md5:HEX` or a bare SHA-256, and one must match."""
    import pooch  # noqa: PLC0415  # slow to import

    address = urlsplit(url)
    is_loopback_http = address.scheme == "http" and address.hostname in _LOOPBACK_HOSTS
    if address.scheme != "https" and not is_loopback_http:
        raise ValueError("only https addresses are allowed")
    pooch.get_logger().setLevel(logging.WARNING)
    name = "archive.zip"
    store = pooch.create(
        directory, "", None, registry={name: None}, urls={name: url}, retry_if_failed=_RETRY_COUNT
    )
    with _LimitedProgressBar(unit="B", unit_scale=True, disable=None) as bar:
        path = store.fetch(
            name, downloader=pooch.HTTPDownloader(bar, 2**16, timeout=_TIMEOUT_SECONDS)
        )
    for checksum in checksums:
        algorithm, _, expected = checksum.lower().rpartition(":")
        if pooch.file_hash(path, algorithm or "sha256") == expected:
            return Path(path)
    raise ValueError("the file does not match the checksum")


def extract_archive(archive: Path, directory: Path) -> None:
    """Create `directory`, atomically, with the archive's HDF5 and text files."""
    try:
        with (
            zipfile.ZipFile(archive) as source,
            tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory,
        ):
            members = {PurePosixPath(member.filename).name: member for member in source.infolist()}
            names = [name for name in members if name.endswith((".h5", ".txt")) and name[0] != "."]
            if not any(name.endswith(".h5") for name in names):
                raise zipfile.BadZipFile("no .h5 file in the archive")
            if sum(members[name].file_size for name in names) > MAX_BYTES:
                raise zipfile.BadZipFile(f"its content exceeds the limit of {MAX_BYTES >> 30} GiB")
            (staged := Path(temporary_directory, directory.name)).mkdir()
            for name in names:
                with source.open(members[name]) as file, (staged / name).open("wb") as target:
                    shutil.copyfileobj(file, target)
            if directory.exists():
                directory.rmdir()
            staged.rename(directory)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError) as error:
        raise UserError(f"Cannot extract {archive}: {error}.") from error


def download_dataset(urls: Sequence[str], checksums: Sequence[str], directory: Path) -> None:
    """Try each URL in order, and extract the first file that matches a checksum into `directory`."""
    failures = []
    for url in urls:
        log.info("Downloading %s", url)
        try:
            with tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory:
                return extract_archive(
                    _fetch_archive(url, checksums, temporary_directory), directory
                )
        except (OSError, ValueError) as error:
            failures.append(f"\n  {url}: {error}")
    raise UserError("The download failed:" + "".join(failures) if urls else "Downloads are off.")
