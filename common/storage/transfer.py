"""Getting one file from a server: checked, resumed where it was cut off, and whole or not at all."""

import glob
import hashlib
import logging
import re
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import requests
from tqdm import tqdm
from urllib3 import Retry
from urllib3.exceptions import ConnectTimeoutError, HTTPError, InvalidHeader, ProtocolError, ProxyError

from firstshot import __version__
from firstshot.common.errors import DownloadError, UnreachableError
from firstshot.common.storage.files import locked

logger = logging.getLogger(__name__)

# All four are judgements. Being offline should show within seconds, and a busy server gets half a minute.
RETRIES = 5
BACKOFF_SECONDS = 1  # the pauses are 0, 2, 4, 8 and 16 times this
MAX_WAIT_SECONDS = 900  # of a server's Retry-After
TIMEOUTS = (2, 60)  # seconds to connect to each of the host's addresses, and to wait for data

_HEADERS = {"User-Agent": f"firstshot/{__version__}", "Accept-Encoding": "identity"}  # Zenodo has blocked the default
_CONTENT_RANGE = re.compile(r"bytes (?P<start>\d+)-\d+/(?P<total>\d+)")


class Remedies(NamedTuple):
    unreachable: str  # the whole message
    refused: str
    wrong_sum: str


def is_reachable(address: str) -> bool:
    """False if nothing answers, or if the file is denied or absent. After any other failure a download may succeed."""
    for _ in range(2):
        try:
            response = requests.head(address, headers=_HEADERS, timeout=TIMEOUTS, allow_redirects=True)
            return response.status_code not in (403, 404)
        except requests.RequestException as error:
            if not _is_offline(error):
                return True
    return False


def retrieve(addresses: Sequence[str], path: Path, md5: str | None, remedies: Remedies) -> Path:
    """From the first of `addresses` that has the file. One that is already at `path` is checked, and kept if sound."""
    if _is_sound(path, md5):
        return path
    with locked(path.parent, tidy=True):
        if _is_sound(path, md5):  # another command has fetched it meanwhile
            return path
        for _ in range(2 if _parts_of(path) else 1):  # a wrong sum may be the fault of an earlier command's part
            part = _Download(addresses, path, remedies).finish()
            if _is_sound(part, md5):
                return part.replace(path)
            part.unlink()
    raise DownloadError(f"{addresses[0]} does not have the MD5 {md5}, and was discarded. {remedies.wrong_sum}")


class _Download:
    """What has arrived is kept beside `path`, under a name for the file's version, so that no two are ever joined."""

    def __init__(self, addresses: Sequence[str], path: Path, remedies: Remedies) -> None:
        self.addresses, self.path, self.remedies = list(addresses), path, remedies
        self.has_reached_server = False
        self.can_resume = True  # until the server ignores a range

    @property
    def size(self) -> int:
        return sum(part.stat().st_size for part in _parts_of(self.path))

    def finish(self) -> Path:
        """One loop serves failures before and within the body, since urllib3's own retries end at the headers."""
        logger.info("%s %s", "Resuming" if self.size else "Downloading", self.addresses[0])
        furthest, failures = self.size, 0
        while True:
            try:
                return self._attempt()
            except (requests.RequestException, HTTPError) as error:
                self.has_reached_server |= not _is_offline(error)
                failures = 1 if self.size > furthest else failures + 1  # progress earns new retries
                furthest = max(furthest, self.size)
                if failures > 1 and not self.has_reached_server:
                    raise UnreachableError(self.remedies.unreachable) from None
                reason, seconds = _diagnosis(error, BACKOFF_SECONDS * 2 ** (failures - 1) if failures > 1 else 0)
            if seconds is None or failures > RETRIES:
                raise self._failure(reason)
            if seconds:
                logger.info("%s; trying again in %.0f s", reason.capitalize(), seconds)
                time.sleep(seconds)

    def _attempt(self) -> Path:
        have = self.size
        headers = _HEADERS | ({"Range": f"bytes={have}-"} if have else {})
        hooks = {"response": lambda *_, **__: setattr(self, "has_reached_server", True)}  # a redirect counts too
        with requests.get(self.addresses[0], headers=headers, hooks=hooks, stream=True, timeout=TIMEOUTS) as response:
            status, span = response.status_code, _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
            total = int(span["total"]) if span else response.raw.length_remaining
            version = f"{response.headers.get('ETag') or response.headers.get('Last-Modified')} {total}"
            part = self.path.with_name(f".{self.path.name}.{hashlib.sha256(version.encode()).hexdigest()[:16]}.part")
            if status == 200:
                self.can_resume = not have
                _discard_parts(self.path)
                return self._append(response, part, total)
            if status == 206 and span and int(span["start"]) == have and part.exists():
                return self._append(response, part, total)
        if have and status in (206, 416):  # the part is of another version
            _discard_parts(self.path)
        elif status == 404 and len(self.addresses) > 1:
            self.addresses.pop(0)
        else:
            raise requests.HTTPError(response=response)
        return self._attempt()

    def _append(self, response: requests.Response, part: Path, total: int | None) -> Path:
        if total and (rest := total - self.size) > shutil.disk_usage(part.parent).free:
            raise self._failure(f"it needs {rest / 1e9:.1f} GB, which {part.parent} does not have free")
        bar = tqdm(
            desc=self.path.name, initial=self.size, total=total, unit="B", unit_scale=True, leave=False, disable=None
        )
        with bar, part.open("ab") as file:
            # Unlike `read`, `read1` hands over what came before a cut.
            while chunk := response.raw.read1(2**18, decode_content=False):
                bar.update(file.write(chunk))
        if total and self.size < total:
            raise ProtocolError("the body ended before the file")
        return part

    def _failure(self, reason: str) -> DownloadError:
        if not (self.can_resume and self.size):
            _discard_parts(self.path)
        kept = f" The same command goes on from the {self.size / 1e6:.1f} MB it has." if self.size else ""
        return DownloadError(f"{self.addresses[0]}: {reason}.{kept} {self.remedies.refused}")


def _discard_parts(path: Path) -> None:
    for part in _parts_of(path):
        part.unlink()


def _parts_of(path: Path) -> list[Path]:
    return list(path.parent.glob(f".{glob.escape(path.name)}.*.part"))


def _diagnosis(error: Exception, backoff: float) -> tuple[str, float | None]:
    """What went wrong, and the seconds to wait before the next attempt, or None if waiting cannot help."""
    if isinstance(error, requests.HTTPError) and (response := error.response) is not None:
        reason = f"the server answered {response.status_code}"
        with suppress(InvalidHeader):
            backoff = Retry().get_retry_after(response.raw) or backoff
        if backoff > MAX_WAIT_SECONDS:
            return f"{reason}, and asks to wait {backoff / 60:.0f} minutes", None
        return reason, backoff if response.status_code in (408, 429, *range(500, 600)) else None
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return "its certificate is not trusted", None
    if _is_offline(error):
        return "the server, or one that it points to, can no longer be reached", backoff
    if isinstance(error, requests.ConnectionError | requests.Timeout | HTTPError):
        return "the connection was cut off, or stalled", backoff
    return str(error).rstrip("."), None


def _is_offline(error: Exception) -> bool:
    """No such name, no route or a closed port, also of a proxy; or a proxy that opens no tunnel."""
    cause = getattr(error.args[0], "reason", None) if error.args else None
    cause = cause.original_error if isinstance(cause, ProxyError) else cause
    return isinstance(cause, ConnectTimeoutError) or "Tunnel connection failed" in str(cause)


def _is_sound(path: Path, md5: str | None) -> bool:
    if not path.is_file() or md5 is None:
        return path.is_file()
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest() == md5
