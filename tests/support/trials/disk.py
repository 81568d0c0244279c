"""A disk whose power can be cut: ext4 in a loop device. Needs root.

A cut shuts that file system down without flushing its journal, which drops all that was not synced. It does not tear
sectors or reorder writes.
"""

import fcntl
import os
import struct
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

EXT4_IOC_SHUTDOWN = 0x8004587D
WITHOUT_FLUSHING_THE_JOURNAL = 2


class Disk:
    def __init__(self, folder: Path) -> None:
        self.image, self.path = folder / "image", folder / "disk"
        self.path.mkdir()
        with self.image.open("w") as image:
            image.truncate(4 << 30)
        subprocess.run(["mkfs.ext4", "-q", self.image], check=True)

    @contextmanager
    def mounted(self) -> Iterator[None]:
        subprocess.run(["mount", "-o", "loop", self.image, self.path], check=True)
        try:
            yield
        finally:
            # A killed process may keep its files open for a moment.
            deadline = time.monotonic() + 10
            while subprocess.run(["umount", self.path], stderr=subprocess.DEVNULL, check=False).returncode:
                assert time.monotonic() < deadline, f"{self.path} stays busy"
                time.sleep(0.05)

    def cut_power(self) -> None:
        root = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            device = os.fstat(root).st_dev
            backing = Path(f"/sys/dev/block/7:{os.minor(device)}/loop/backing_file")
            # On any other file system this would wreck the machine.
            if os.major(device) != 7 or device == os.stat("/").st_dev:
                raise RuntimeError(f"{self.path} is not on a loop device")
            if backing.read_text().strip() != str(self.image):
                raise RuntimeError(f"{self.path} is not our image")
            fcntl.ioctl(root, EXT4_IOC_SHUTDOWN, struct.pack("I", WITHOUT_FLUSHING_THE_JOURNAL))
        finally:
            os.close(root)
