"""Copying a snapshot between stores."""

from concurrent.futures import ThreadPoolExecutor

from hybridrun.sync.manifest import object_keys, parse_manifest
from hybridrun.sync.store import Store, manifest_key, verified

_THREADS = 6


def has(store: Store, snapshot: str) -> bool:
    """The manifest is written last, so it stands for the whole."""
    return not store.missing([manifest_key(snapshot)])


def transfer(snapshot: str, source: Store, destination: Store, *, mend: bool = False) -> None:
    """Send only what the destination lacks, so that a broken transfer resumes.

    With `mend`, a manifest that is there is not trusted, as a cache can lose single objects.
    """
    if not mend and has(destination, snapshot):
        return

    def send(key: str) -> None:
        if destination.missing([key]):
            destination.put(key, verified(key, source.get(key)))

    key = manifest_key(snapshot)
    manifest = verified(key, source.get(key))
    with ThreadPoolExecutor(_THREADS) as pool:
        keys = object_keys(parse_manifest(manifest))
        list(pool.map(send, destination.missing(keys) if mend else keys))
    if not (mend and has(destination, snapshot)):
        destination.put(key, manifest)
