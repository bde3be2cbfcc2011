"""The origin's objects and uploads. It keeps only version numbers, and checks each body that is written."""

import itertools
import random
import threading

from soak.files import KEYS, WRITTEN, content, etag_of, find_version
from soak.ledger import ABSENT, WRONG_BYTES, Ledger

_SORTED_KEYS = sorted(KEYS + WRITTEN)
# So that the mount has the folders to write into from the start.
_MARKERS = ["multipart/", "written/"]


class Bucket:
    def __init__(self, ledger: Ledger, dropped_share: float) -> None:
        self.uploads: dict[str, dict[int, bytes]] = {}
        self._ledger, self._versions = ledger, ledger.at_origin
        self._dropped_share = dropped_share
        self._upload_ids = itertools.count()
        self._lock = threading.Lock()

    def overwrite(self, key: str) -> None:
        self._versions[key] += 1
        self._ledger.count("origin", "overwrites")

    def put(self, key: str, body: bytes, if_match: str | None, if_absent: bool) -> int | None:
        """The version that `body` is, or None if it is refused."""
        version = find_version(key, self._ledger.begun[key], body)
        if version is None:
            self._ledger.fail("origin", WRONG_BYTES, f"no version of {key} is the {len(body)} bytes written")
            return None
        with self._lock:
            current = self._versions[key]
            if (if_absent and current != ABSENT) or if_match not in (None, etag_of(current)):
                return None
            if random.random() >= self._dropped_share:
                # A put that stalled and was given up must not undo a later one.
                self._versions[key] = max(version, current)
        return version

    def begin_upload(self) -> str:
        upload_id = str(next(self._upload_ids))
        self.uploads[upload_id] = {}
        return upload_id

    def listing(self, query: dict[str, str]) -> str:
        """A page of ListObjectsV2."""
        prefix, limit = query.get("prefix", ""), int(query.get("max-keys", 1000))
        after = query.get("continuation-token") or query.get("start-after", "")
        names = [key for key in _SORTED_KEYS if key.startswith(prefix) and self._versions[key] != ABSENT]
        names += [marker for marker in _MARKERS if marker.startswith(prefix)]
        # Keys have one slash, so only a listing of the root has folders.
        has_folders = "delimiter" in query and "/" not in prefix
        if has_folders:
            names = list({name.partition("/")[0] + "/" for name in names})
        names = sorted(name for name in names if name > after)
        page = "".join(map(_folder_entry if has_folders else self._file_entry, names[:limit]))
        if len(names) > limit:
            page += "<IsTruncated>true</IsTruncated>"
            page += f"<NextContinuationToken>{names[limit - 1]}</NextContinuationToken>"
        return f"<ListBucketResult>{page}</ListBucketResult>"

    def _file_entry(self, key: str) -> str:
        version = self._versions[key]
        size = 0 if key in _MARKERS else len(content(key, version))
        return (
            f"<Contents><Key>{key}</Key><Size>{size}</Size><ETag>{etag_of(version)}</ETag>"
            "<LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
        )


def _folder_entry(name: str) -> str:
    return f"<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>"
