"""Published archives, downloaded once, checked and unpacked into a cache."""

import os
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pooch

from pc_adv.support.errors import InputError, first_line
from pc_adv.support.files import staged
from pc_adv.support.terminal import log, progress_bar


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
                archive = self._retrieve(scratch)
                with staged(folder) as unpacked, zipfile.ZipFile(archive) as contents:
                    contents.extractall(unpacked)
        return folder

    def _retrieve(self, scratch: str) -> str:
        pooch.get_logger().setLevel("ERROR")
        failures = []
        for url in self.urls:
            log.info(f"Downloading {self.name} from {url}")
            try:
                with progress_bar(self.name, None) as update:
                    return str(pooch.retrieve(url, self.checksum, "archive.zip", scratch, downloader=_shown_on(update)))
            except OSError as error:
                failures.append(f"{url}: {first_line(error)}")
            except ValueError:
                failures.append(f"{url}: what arrived does not match the checksum")
        raise InputError(
            f"Cannot download {self.name} ({'; '.join(failures)}). "
            "Get the archive another way, unpack it, and give its folder as `data`."
        )


def _shown_on(update: Callable[..., None]) -> pooch.HTTPDownloader:
    """A downloader that moves our progress bar, through the interface of tqdm that pooch expects."""
    bar = SimpleNamespace(total=0, reset=lambda: update(completed=0), close=lambda: None)
    bar.update = lambda size: update(advance=size, total=bar.total or None)
    return pooch.HTTPDownloader(progressbar=bar, chunk_size=1 << 16)
