"""Functions, their values and their exceptions, without a crash."""

import asyncio
import contextvars
import dataclasses
import datetime
import decimal
import enum
import inspect
import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, NamedTuple, TypeVar

import pytest
from conftest import BINARY

import relane


class Colour(enum.Enum):
    RED = 1


class Point(NamedTuple):
    x: int
    y: float


@dataclasses.dataclass
class Receipt:
    amount: decimal.Decimal
    at: datetime.datetime
    parts: dict[int, tuple[Colour, bytes]]
    where: Point | None = None


T = TypeVar("T")


@dataclasses.dataclass
class Page(Generic[T]):
    items: list[T]


class Declined(Exception):
    def __init__(self, code, *, bank):
        super().__init__(f"code {code}")
        self.bank = bank


RECEIPT = Receipt(
    decimal.Decimal("1.10"), datetime.datetime(2026, 1, 2), {7: (Colour.RED, b"\xff")}, Point(1, 2.5)
)


def decide(store, *arguments):
    subprocess.run([BINARY, *arguments, "--store", store], check=True, capture_output=True)


@pytest.mark.parametrize(
    "hint, value",
    [
        (Receipt, RECEIPT),
        (list[Receipt], [RECEIPT]),
        (str, "12"),
        (str | None, "null"),
        (None, None),
        (int, 10**30),
        (set[str], {"a"}),
        (float | int, 3),
        (Page[Point], Page([Point(1, 2.0)])),
    ],
)
def test_a_stored_result_comes_back_as_its_declared_type(app, hint, value):
    starts = []

    @app.tool
    def typed(case: str) -> hint:
        starts.append(case)
        return value

    for _ in range(2):
        with app.run("types"):
            result = typed(repr(hint))
        assert (result, type(result)) == (value, type(value))
    assert len(starts) == 1


def test_a_pydantic_model_is_an_argument_and_a_result(app):
    import pydantic

    class Order(pydantic.BaseModel):
        number: int = pydantic.Field(alias="no")

    @app.tool
    def echo(order: "Order") -> "Order":
        return order

    for _ in range(2):
        with app.run("pydantic"):
            assert echo(Order(no=1)) == Order(no=1)


@pytest.mark.parametrize(
    "value",
    [threading.Lock(), RECEIPT, "\ud800", "\x01" * (3 << 20)],
    ids=["no JSON", "undeclared", "no text", "too long"],
)
def test_a_value_that_cannot_be_stored_is_still_a_success(app, value):
    starts = []

    @app.tool(key="order")
    def unstorable(order):
        starts.append(order)
        return value

    with pytest.raises(relane.NoValue, match="has succeeded") as first:
        unstorable(ascii(value)[:99])
    with pytest.raises(relane.NoValue, match="has succeeded"):
        unstorable(ascii(value)[:99])
    assert first.value.value is value and len(starts) == 1


def test_a_function_keeps_its_looks_and_runs_in_its_callers_thread_and_context(app):
    tenant = contextvars.ContextVar("tenant")

    @app.tool
    def looks(a: int, *rest: str, b: str = "") -> list[object]:
        """Its words."""
        return [tenant.get(), threading.get_ident(), relane.current().attempt]

    tenant.set("acme")
    assert looks(1, "x") == ["acme", threading.get_ident(), 1]
    assert (looks.__doc__, str(inspect.signature(looks))) == (
        "Its words.",
        "(a: int, *rest: str, b: str = '') -> list[object]",
    )


def test_parallel_calls_are_matched_by_their_arguments_and_not_their_order(app):
    starts, barrier = [], threading.Barrier(4, timeout=60)

    @app.tool
    def square(n: int) -> int:
        starts.append(n)
        barrier.wait()
        return n * n

    @app.tool
    async def count(n: int) -> int:
        starts.append(n)
        return len(starts)

    async def gather(numbers):
        return sorted(await asyncio.gather(*map(count, numbers)))

    results = []
    for numbers in ([1, 2, 3, 4], [4, 3, 2, 1]):
        with app.run("parallel"), ThreadPoolExecutor(4) as pool:
            assert list(pool.map(square, numbers)) == [n * n for n in numbers]
            results.append(asyncio.run(gather([*numbers, 1])))
    assert results[0] == results[1] and len(starts) == 9


def test_a_key_gives_the_first_result_or_a_duplicate(app):
    @app.tool(key="order")
    def keyed(order: str, note: str = "") -> str:
        return relane.current().call

    first = keyed("A")
    assert keyed(order="A", note="") == first
    with pytest.raises(relane.Duplicate) as duplicate:
        keyed("A", "in other words")
    assert duplicate.value.holder == first


def test_a_declared_failure_is_raised_again_and_frees_the_key(app):
    starts = []

    @app.tool(key="order", fails=Declined)
    def declined(order):
        starts.append(order)
        raise Declined(51, bank="north")

    for run in ("one", "one", "two"):
        with pytest.raises(Declined, match="code 51") as raised, app.run(run):
            declined("A")
        assert raised.value.bank == "north"
    assert len(starts) == 2


def test_any_other_exception_is_an_unknown_and_its_repeat_waits(app, shared_store):
    starts = []

    @app.tool(probe=lambda order: relane.NotHappened())
    def times_out(order: str) -> str:
        starts.append(order)
        raise TimeoutError("no answer")

    with pytest.raises(relane.Unknown, match="probe_delay") as unknown, app.run("unknown"):
        times_out("A")
    assert isinstance(unknown.value.__cause__, TimeoutError)
    with pytest.raises(relane.Waiting, match=f"resolve {unknown.value.call}"):
        times_out("A")

    decide(shared_store, "resolve", unknown.value.call, "--as", "succeeded", "--output", "paid")
    with app.run("unknown"):
        assert times_out("A") == "paid"
    assert len(starts) == 1


def test_after_its_delay_a_probe_lets_the_call_run_again_under_the_same_key(app):
    keys = []

    @app.tool(probe=lambda: relane.NotHappened(), probe_delay=0.01)
    def flaky() -> int:
        keys.append(relane.current().idempotency_key)
        if not relane.current().memo("tried"):
            relane.current().set_memo("tried", True)
            raise ConnectionError
        return relane.current().attempt

    assert flaky() == 2 and keys[0] == keys[1]


def test_a_safe_function_is_retried_and_then_raises_its_own_exception(app):
    keys = []

    @app.tool(replay="safe", retry={"max": 2, "backoff": "1ms"})
    def fetch():
        keys.append(relane.current().idempotency_key)
        raise ConnectionError

    for _ in range(2):
        with pytest.raises(ConnectionError), app.run("safe"):
            fetch()
    assert len(keys) == 6 and len(set(keys)) == 1


def test_a_cancelled_task_is_an_interruption_and_a_timeout_stops_one(app):
    async def main():
        entered = asyncio.Event()

        @app.tool(probe=lambda: relane.Happened("found"))
        async def cancelled() -> str:
            entered.set()
            await asyncio.Event().wait()

        @app.tool(timeout=0.05, fails=OSError)
        async def endless() -> None:
            await asyncio.Event().wait()

        async with app.run("cancel"):
            task = asyncio.create_task(cancelled())
            await entered.wait()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert await cancelled() == "found"
            with pytest.raises(relane.Unknown, match="timed out"):
                await endless()

    asyncio.run(main())


def test_a_result_that_comes_after_the_timeout_resolves_the_unknown(app, shared_store):
    @app.tool(timeout=0.01)
    def slow(count: int) -> str:
        show = [BINARY, "show", relane.current().call, "--json", "--store", shared_store]
        while not json.loads(subprocess.run(show, capture_output=True).stdout)["outcome"]:
            continue
        return "late" * count

    assert slow(1) == "late"
    with app.run("late"):
        assert slow(1 << 19) == "late" * (1 << 19)
    with pytest.raises(relane.NoValue, match="only its start"), app.run("late"):
        slow(1 << 19)


def test_a_call_that_needs_approval_names_the_command_and_can_be_waited_for(app, shared_store):
    @app.tool(approval=True)
    def deploy(version: int) -> int:
        return version

    with pytest.raises(relane.Waiting) as waiting:
        deploy(1)
    assert waiting.value.command == f"relane approve {waiting.value.call}"
    decide(shared_store, "approve", waiting.value.call)
    assert waiting.value.wait() == 1

    assert waiting.value.wait() == 1
    with pytest.raises(relane.Waiting) as waiting:
        deploy(2)
    decide(shared_store, "deny", waiting.value.call)
    with pytest.raises(relane.NotRun, match="denied"):
        waiting.value.wait()

    with pytest.raises(relane.Waiting) as waiting, app.run("denied"):
        deploy(9)
    decide(shared_store, "deny", waiting.value.call)
    with pytest.raises(relane.NotRun, match="denied"), app.run("denied"):
        deploy(9)


def test_the_child_of_a_fork_has_a_connection_of_its_own(app):
    @app.tool
    def pid() -> int:
        return os.getpid()

    assert pid() == os.getpid()
    if not (child := os.fork()):
        try:
            os._exit(pid() != os.getpid())
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0 and pid() == os.getpid()


def test_mistakes_are_named_before_anything_runs(app):
    def plain(order, session=None):
        raise AssertionError

    for options, message in [
        ({"key": "ordr"}, "no parameter"),
        ({"timeout": "5"}, "with its unit"),
        ({"replay": True}, "one of"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            app.tool(**options)(plain)
    with pytest.raises(TypeError, match="name it in `ignore`"):
        app.tool(plain)("A", object())
    with pytest.raises(ValueError):
        app.tool(plain)(float("nan"))


def test_equal_calls_outside_a_run_each_run(app):
    starts = []
    tick = app.tool(name="tick")(lambda: starts.append(1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: tick(), range(200)))

    assert len(starts) == 200


def test_a_probes_own_calls_see_the_present(app):
    paid, looks = [], app.tool(name="look", replay="safe")(lambda: bool(paid))

    @app.tool(probe=lambda: relane.Happened() if looks() else relane.NotHappened(), probe_delay=0.001)
    def pay() -> None:
        if relane.current().attempt > 1:
            paid.append(1)
        raise ConnectionError

    with app.run("probing"):
        pay()
    assert paid == [1]


def test_an_interrupt_just_after_the_function_is_not_taken_for_a_call_that_never_ran(app, monkeypatch):
    starts = []

    def interrupt(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    @app.tool
    def interrupted() -> None:
        starts.append(1)
        monkeypatch.setattr(app._connection, "end", interrupt)

    for error in (KeyboardInterrupt, relane.Unknown):
        with pytest.raises(error), app.run("interrupt"):
            interrupted()
    assert starts == [1]


def test_closing_the_app_under_a_function_keeps_its_result(app, shared_store):
    starts = []

    def closing() -> int:
        starts.append(1)
        app.close()
        return 7

    with pytest.raises(relane.Unknown), app.run("closing"):
        app.tool(closing)()
    other = relane.App(shared_store)
    with other.run("closing"):
        assert other.tool(closing)() == 7
    other.close()
    assert starts == [1]


def test_what_would_swap_results_or_wait_for_itself_is_refused(app):
    class Customer:
        @app.tool
        def thank(self) -> None:
            pass

    @app.tool(key="order", fails=relane.Duplicate)
    def recursive(order, depth=0):
        recursive(order, depth + 1)

    with app.run("methods"):
        Customer().thank()
        with pytest.raises(TypeError, match="another object"):
            Customer().thank()
    with pytest.raises(relane.Duplicate, match="within"):
        recursive("A")
    with pytest.raises(ValueError, match="too large"):
        recursive([{}] * 120_000)
