"""Published archives, downloaded once, checked and unpacked into a cache."""

import os
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pooch

from pc_adv.support.errors import InputError, first_line
from pc_adv.support.files import staged
from pc_adv.support.terminal import log, progress_bar

_CHUNK_BYTES = 1 << 16


def cache_folder() -> Path:
    """`$PC_ADV_CACHE`, or else the system's place for caches. It is made if it is missing."""
    folder = Path(os.environ.get("PC_ADV_CACHE") or pooch.os_cache("pc-adv"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@dataclass(frozen=True)
class Download:
    """A zip archive.

    Attributes:
        name: Its folder in the cache.
        urls: Addresses to try in order.
        checksum: Such as "sha256:...".
    """

    name: str
    urls: tuple[str, ...]
    checksum: str

    def fetch(self) -> Path:
        """The unpacked folder. It appears only once a download has passed its checksum."""
        folder = cache_folder() / self.name
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                archive = self._retrieve(Path(scratch))
                with staged(folder) as unpacked, zipfile.ZipFile(archive) as contents:
                    contents.extractall(unpacked)
        return folder

    def _retrieve(self, scratch: Path) -> str:
        pooch.get_logger().setLevel("ERROR")
        failures = []
        for url in self.urls:
            log.info(f"Downloading {self.name} from {url}")
            with progress_bar(self.name, None) as update:
                downloader = pooch.HTTPDownloader(progressbar=_Bar(update), chunk_size=_CHUNK_BYTES)
                try:
                    return str(pooch.retrieve(url, self.checksum, "archive.zip", scratch, downloader=downloader))
                except OSError as error:
                    failures.append(f"{url}: {first_line(error)}")
                except ValueError:
                    failures.append(f"{url}: what arrived does not match the checksum")
        raise InputError(
            f"Cannot download {self.name} ({'; '.join(failures)}). "
            "Get the archive another way, unpack it, and pass its folder as `data`."
        )


class _Bar:
    """Our progress bar, with the interface of tqdm that pooch expects."""

    def __init__(self, update: Callable[..., None]) -> None:
        self._update = update
        self.total = 0

    def update(self, size: int) -> None:
        self._update(advance=size, total=self.total or None)

    def reset(self) -> None:
        self._update(completed=0)

    def close(self) -> None:
        """The bar ends with the block that made it."""
