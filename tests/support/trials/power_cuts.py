"""Cuts the power under a busy shop, again and again, and checks that nothing was lost or ran twice. Needs root.

unshare --mount python3 tests/support/trials/power_cuts.py target/release/relane CUTS [--retention]

A cut kills every process, and drops all that was not synced. With `--retention` sled reuses its segments, and the log
changes its base. With `--without-syncs` the daemon's syncs do nothing, and the trial must then fail. That needs
Debian's `libeatmydata1`.
"""

import argparse
import json
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import processes
from disk import Disk
from shop import Shop

CUTS_PER_STORE = 50
LONGEST_LIFE = 0.6
# For how long it waits for a compaction or a change of base to begin.
PATIENCE_SECONDS = 20


def await_moment(shop: Shop, store: Path, cut: int, dice: random.Random) -> str:
    """Starts the shop's programs, and returns when the power is to go. Gives what the store is doing then."""
    [node], spare = shop.nodes, store / "compacting"
    node.start()
    if cut % 5 == 1:
        time.sleep(dice.uniform(0, 0.05))
        return "at work" if node.has_spoken() else "while it opens"
    node.await_ready()
    shop.start_client()
    shop.await_every_kind()
    time.sleep(dice.uniform(0.05, LONGEST_LIFE))
    if cut % 5 == 3:
        if not shop.prunes:
            node.spawn("compact")
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not spare.exists() and time.monotonic() < deadline:
            time.sleep(0.001)
        time.sleep(dice.expovariate(1 / 0.05))
    return "at work" if not spare.exists() else "in a change of base" if shop.prunes else "in a compaction"


def cut_often(shop: Shop, disk: Disk, cuts: int, dice: random.Random) -> Counter[str]:
    totals, [node] = Counter[str](), shop.nodes
    for cut in range(cuts):
        if any(worker.done() for worker in shop.workers):
            break
        with disk.mounted():
            try:
                totals[f"cuts {await_moment(shop, disk.path / 'store', cut, dice)}"] += 1
                node.kill()
            finally:
                processes.kill_all()
            disk.cut_power()
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("cuts", type=int)
    parser.add_argument("--retention", action="store_true")
    parser.add_argument("--without-syncs", action="store_true")
    arguments = parser.parse_args()
    dice, totals = random.Random(arguments.cuts), Counter[str]()
    processes.adopt_orphans()
    for done in range(0, arguments.cuts, CUTS_PER_STORE):
        with tempfile.TemporaryDirectory() as name, ExitStack() as last_life:
            disk = Disk(folder := Path(name).resolve())
            store = disk.path / "store"
            shop = Shop(arguments.binary.resolve(), folder, [str(store)], prunes=arguments.retention)
            [node], cuts = shop.nodes, min(CUTS_PER_STORE, arguments.cuts - done)
            if arguments.without_syncs:
                node.environment["LD_PRELOAD"] = "libeatmydata.so"
            with shop.open():
                totals += cut_often(shop, disk, cuts, dice)
                last_life.enter_context(disk.mounted())
                last_life.callback(processes.kill_all)
                node.start()
                node.await_ready()
            totals += shop.check()
            if arguments.retention and cuts == CUTS_PER_STORE:
                # The results are random, so a smaller file has had its segments reused.
                written = sum(result["chars"] for sale in shop.sales for result in sale.results or [])
                assert (store / "sled/db").stat().st_size < written, "no segment was reused"
        print(f"{done + cuts} cuts", file=sys.stderr)
    print(json.dumps(totals, sort_keys=True))


if __name__ == "__main__":
    main()
