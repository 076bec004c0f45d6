"""Sends a file with tuspy up to an offset, to a new upload or the given one. Prints its URL."""

import sys

from tusclient.client import TusClient

endpoint, token, file, path, sha256, stop_at, url = sys.argv[1:]
uploader = TusClient(endpoint, headers={"X-Auth": token}).uploader(
    file, url=url or None, chunk_size=1024 * 1024, metadata={"path": path, "sha256": sha256}
)
began_at = uploader.offset
uploader.upload(stop_at=int(stop_at))
print(began_at, uploader.url)
