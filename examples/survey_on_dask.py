"""Labels the tiles of a survey on a Dask cluster.

    python survey_on_dask.py MODEL TILES OUT [--scheduler ADDRESS]

It needs `pip install distributed`. Without a scheduler it starts workers on this machine. Every
worker must see the three paths, and should have one thread and one GPU, as dask-cuda arranges. The
job survives the loss of a worker, and can be started again after any failure.
"""

import argparse
import os
import sys
from typing import Any

from distributed import Client, as_completed

import voxen

SHARDS_PER_WORKER = 4


def label_shard(
    model: str, tiles: str, out: str, shard: tuple[int, int], **options: Any
) -> list[dict[str, Any]]:
    """Dask runs this again if its worker dies, and skip_done then spares the finished tiles."""
    try:
        report = voxen.segment(
            model, tiles, out, shard=shard, neighbours=True, skip_done=True, **options
        )
    except voxen.SegmentError as error:
        if error.report is None:
            raise
        report = error.report
    return report["results"]


def label_survey(
    client: Client, model: str, tiles: str, out: str, shards: int | None = None, **options: Any
) -> list[dict[str, Any]]:
    """Returns a result for each tile. `options` are those of voxen.segment()."""
    client.wait_for_workers(1)
    shards = shards or SHARDS_PER_WORKER * len(client.nthreads())
    paths = [os.path.abspath(path) for path in (model, tiles, out)]
    futures = [
        client.submit(label_shard, *paths, (index, shards), pure=False, retries=2, **options)
        for index in range(shards)
    ]
    results = []
    for done, future in enumerate(as_completed(futures), 1):
        results += future.result()
        print(f"{done} of {shards} shards", file=sys.stderr)
    return sorted(results, key=lambda result: result["input"])


def main() -> None:
    parser = argparse.ArgumentParser(description="Labels the tiles of a survey on a Dask cluster.")
    parser.add_argument("model")
    parser.add_argument("tiles", help="a folder")
    parser.add_argument("out", help="a folder")
    parser.add_argument("--scheduler", help="its address (default: start a local cluster)")
    parser.add_argument("--workers", type=int, default=1, help="of a local cluster")
    parser.add_argument("--shards", type=int, help=f"default: {SHARDS_PER_WORKER} for each worker")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", type=int, help="of each worker's voxen")
    given = parser.parse_args()

    local = {"n_workers": given.workers, "threads_per_worker": 1, "dashboard_address": None}
    with Client(given.scheduler) if given.scheduler else Client(**local) as client:
        options = {"device": given.device, "threads": given.threads}
        results = label_survey(client, given.model, given.tiles, given.out, given.shards, **options)
    failures = [result["error"] for result in results if result["status"] == "failed"]
    print(f"{len(results) - len(failures)} of {len(results)} tiles are in {given.out}")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
