"""Programs, and relane itself, that are killed."""

import os
import subprocess

import pytest
from conftest import wait_until

REFUND = """
def find(order, note_=""):
    key = relane.current().idempotency_key
    return relane.Happened("found") if f"paid {key}" in ledger() else relane.NotHappened()

@app.tool(key="order", probe=find)
def refund(order: str, note_: str = "") -> str:
    if sys.argv[1] == "before":
        note(f"tried {relane.current().idempotency_key}")
        die_once()
    note(f"paid {relane.current().idempotency_key}")
    die_once()
    return f"attempt {relane.current().attempt}"

try:
    with app.run(sys.argv[2]):
        print(refund("A1", sys.argv[3]))
except relane.Duplicate:
    print("duplicate")
"""
SLOW = """
@app.tool
def slow() -> str:
    note("started")
    gate("go")
    relane.current().set_memo("after", 1)
    return "done"

with app.run("ticket"):
    print(slow())
"""


def paid(project):
    return [line.split()[1] for line in project.ledger() if line.startswith("paid")]


@pytest.mark.parametrize(
    "moment, run, words, result",
    [
        ("after", "same", "a", "found"),
        ("before", "same", "a", "attempt 2"),
        ("after", "another", "a", "found"),
        ("after", "another", "b", "duplicate"),
        ("before", "another", "a", "attempt 1"),
        ("before", "another", "b", "attempt 1"),
    ],
)
def test_a_killed_programs_refund_is_paid_once_in_any_run_and_any_words(project, moment, run, words, result):
    project.crash(REFUND, moment, "same", "a")

    assert project.run(REFUND, moment, run, words) == result

    assert len(paid(project)) == 1
    assert run != "same" or len({line.split()[1] for line in project.ledger()}) == 1
    project.run(REFUND, moment, "same", "a")
    assert len(paid(project)) == 1 and project.relane("pending", "--unknown") == []


def test_without_a_probe_it_is_unknown_and_a_safe_function_is_replayed(project):
    program = """
        @app.tool(replay=sys.argv[1])
        def send(kind) -> int:
            note(kind)
            die_once()
            return relane.current().attempt

        try:
            with app.run("ticket"):
                print(send(sys.argv[1]))
        except relane.Unknown:
            print("unknown")
    """
    for replay, result in [("never", "unknown"), ("safe", "2")]:
        project.crash(program, replay)
        assert project.run(program, replay) == result
        (project.folder / "died").unlink()
    assert project.ledger() == ["never", "safe", "safe"]
    assert [call["tool"] for call in project.relane("pending", "--unknown")] == ["send"]


def test_outside_a_run_the_same_call_takes_over_the_interrupted_one(project):
    program = """
        @app.tool(probe=lambda: relane.Happened("found"))
        def pay() -> str:
            note("paid")
            die_once()
            return "paid"

        print(pay(), pay())
    """
    project.crash(program)

    assert project.run(program) == "found paid"
    assert project.ledger() == ["paid", "paid"]


def test_two_processes_in_one_run_share_a_call(project):
    programs = [project.start(SLOW), project.start("note('second')\n" + SLOW)]
    wait_until(lambda: len(project.ledger()) == 2)
    project.open("go")

    assert [project.finish(program) for program in programs] == ["done", "done"]
    assert project.ledger().count("started") == 1


@pytest.mark.parametrize("signal", [9, 15])
def test_a_function_goes_on_through_the_end_of_the_daemon(project, signal):
    daemon, program = project.daemon(), project.start(SLOW)
    wait_until(project.ledger)
    daemon.send_signal(signal)
    daemon.wait()
    project.open("go")
    project.daemon()

    assert project.finish(program) == "done"
    assert project.run(SLOW) == "done" and project.ledger() == ["started"]


def test_the_relane_that_a_program_starts_is_started_again_gives_way_to_a_daemon_and_ends(project):
    program = project.start("note(app._connection.transport.host[1].pid)\n" + SLOW)
    wait_until(lambda: len(project.ledger()) == 2)
    os.kill(int(project.ledger()[0]), 9)
    project.daemon().terminate()
    project.open("go")

    assert project.finish(program) == "done"
    wait_until(lambda: not (project.folder / ".relane/functions.socket").exists())
    assert project.relane("verify") and project.ledger().count("started") == 1


def test_served_functions_wait_for_their_program_also_after_a_restart(project):
    program = """
        @dataclasses.dataclass
        class Order:
            number: int

        @app.tool(approval=False)
        async def ship(order: Order, fast: bool = False) -> dict[str, int]:
            "Ships it."
            return {"shipped": order.number}

        app.serve(block=False)
        note("serving")
        gate("never")
    """
    batch = '[{"tool": "ship", "args": {"order": {"number": 7}}}]'
    daemon, serving = project.daemon(), project.start(program)
    wait_until(project.ledger)
    assert project.relane("run", "-", stdin=batch)[0]["results"][0]["details"] == {"shipped": 7}
    assert (
        project.relane("run", "-", stdin='[{"tool": "ship"}]')[0]["results"][0]["reason"]
        == "invalid_arguments"
    )
    for process in (serving, daemon):
        process.kill()
        process.wait()

    project.daemon()
    (project.folder / "batch.json").write_text(batch)
    running = project.spawn(os.environ["RELANE_BIN"], "run", "batch.json", "--lane", "later")
    wait_until(lambda: any(lane["lane"] == "later" for lane in project.relane("lanes")))
    wait_until(lambda: project.relane("show", "later")[0]["results"][0].get("waits_for"))
    project.start(program)
    assert '"shipped": 7' in project.finish(running)


def test_a_remote_daemon_needs_its_token_and_keeps_the_same_promise(project):
    daemon = project.daemon("--store", "far")
    project.env |= {"RELANE_URL": daemon.url, "RELANE_TOKEN": "wrong"}
    project.finish(project.start(""), status=1)
    project.env["RELANE_TOKEN"] = (project.folder / "far/token").read_text()

    project.crash(REFUND, "after", "same", "a")

    assert project.run(REFUND, "after", "another", "b") == "duplicate"
    assert not (project.folder / ".relane").exists()


@pytest.mark.postgres
def test_on_postgres_a_call_follows_its_program_to_another_node(project):
    server, schema = os.environ["RELANE_TEST_POSTGRES_URL"], f"python_{os.urandom(4).hex()}"
    (project.folder / "relane.toml").write_text('lease = "2s"')
    project.env["RELANE_TOKEN"] = "t" * 32
    first, second = (project.daemon("--store", f"{server}?schema={schema}") for _ in range(2))
    try:
        project.env["RELANE_URL"] = first.url
        project.crash(REFUND, "before", "same", "a")
        project.env["RELANE_URL"] = second.url
        assert project.run(REFUND, "before", "same", "a") == "attempt 2"

        program = project.start(SLOW)
        wait_until(lambda: "started" in project.ledger())
        second.kill()
        second.wait()
        del project.env["RELANE_URL"]
        project.daemon("--store", f"{server}?schema={schema}", listen=second.url.removeprefix("http://"))
        project.open("go")
        assert project.finish(program) == "done" and project.ledger().count("started") == 1
    finally:
        for process in project.processes:
            process.kill()
        subprocess.run(["psql", "-q", server, "-c", f"DROP SCHEMA {schema} CASCADE"], capture_output=True)
