"""Where the peers' scripts and runtimes are."""

import os
from pathlib import Path

HERE = Path(__file__).resolve().parents[1]
HOME = Path(os.environ.get("PEERS_HOME") or Path(os.environ.get("TMPDIR") or "/tmp", "peers")).resolve()
SCRIPTS = {path.stem.removeprefix("peer_").replace("_", "-"): path for path in sorted(HERE.glob("peer_*"))}
RUNTIMES = {".py": HOME / "venv/bin/python", ".mjs": HOME / "conda/bin/node"}
RELANE = HERE.parents[1] / "target/release/relane"
