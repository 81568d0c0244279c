"""The disk's floor: one append and one fdatasync per call, in series, with no framework."""

import os

from workload import emit, job, noise

record = noise(100 + 1024).encode()
calls = job["lanes"] * job["turns"] * len(job["batch"])
log = os.open(f"{job['data']}/log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

emit("start", version="-", fsync="per call (fdatasync)")
for _ in range(calls):
    os.write(log, record)
    os.fdatasync(log)
    emit("result")
emit("done", summaries=[{"calls": calls, "told": []}])
