"""Sends SIGKILL to the daemons, supervisors and Python client of a busy shop, and checks that nothing ran twice.

python3 tests/support/trials/kills.py target/release/relane KILLS [--postgres URL]

With `--postgres` it runs two nodes, in new schemas of that database. With `--declare-safe` it tells relane that some
tools are safe to replay, and must then fail.
"""

import argparse
import json
import os
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import processes
from shop import Shop

KILLS_PER_STORE = 500
LONGEST_PAUSE = 0.1


def kill_a_supervisor(dice: random.Random) -> bool:
    ours = processes.descendants(os.getpid())
    supervisors = [pid for pid in ours if processes.read(pid, "cmdline").startswith(b"call-supervisor")]
    return bool(supervisors) and processes.kill(dice.choice(supervisors))


def kill_often(shop: Shop, wanted: int, dice: random.Random) -> Counter[str]:
    kills, is_cluster = Counter[str](), len(shop.nodes) > 1
    for node in shop.nodes:
        node.start()
        node.await_ready()
    shop.start_client()
    shop.await_every_kind()
    while kills.total() < wanted and not any(worker.done() for worker in shop.workers):
        # A dead node's lanes wait for its lease to end, so a cluster needs longer to get anything done.
        time.sleep(dice.uniform(0, LONGEST_PAUSE * (3 if is_cluster else 1)))
        victim = dice.choice(["node" if is_cluster else "daemon", "supervisor", "client"])
        if victim == "supervisor":
            kills[victim] += kill_a_supervisor(dice)
        elif victim == "client":
            kills[victim] += any(map(processes.kill, processes.children(shop.client.pid)))
        else:
            node = dice.choice(shop.nodes)
            node.kill()
            kills[victim] += 1
            node.start()
            # The other times, the next kill may meet it while it starts.
            if dice.random() < 0.8:
                node.await_ready()
            if max(shop.effects().values()) > 1:
                break
            processes.reap_orphans([shop.client.pid, *(node.process.pid for node in shop.nodes)])
    return Counter({f"kills of a {victim}": times for victim, times in kills.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("kills", type=int)
    parser.add_argument("--postgres", metavar="URL")
    parser.add_argument("--declare-safe", action="store_true")
    arguments = parser.parse_args()
    dice, totals = random.Random(arguments.kills), Counter[str]()
    processes.adopt_orphans()
    for done in range(0, arguments.kills, KILLS_PER_STORE):
        stores = (
            [f"{arguments.postgres}?schema=kills_{os.urandom(8).hex()}"] * 2
            if arguments.postgres
            else [".relane"]
        )
        with tempfile.TemporaryDirectory() as folder:
            replay = "safe" if arguments.declare_safe else "never"
            shop = Shop(arguments.binary.resolve(), Path(folder), stores, replay=replay)
            try:
                with shop.open():
                    totals += kill_often(shop, min(KILLS_PER_STORE, arguments.kills - done), dice)
                totals += shop.check()
            finally:
                processes.kill_all()
        print(f"{min(done + KILLS_PER_STORE, arguments.kills)} kills", file=sys.stderr)
    print(json.dumps(totals, sort_keys=True))


if __name__ == "__main__":
    main()
