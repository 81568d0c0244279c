"""Runs the commands of Markdown pages, and checks that they print what the pages show.

python3 tests/support/guides.py target/debug/relane README.md docs/guides/*.md

Each page gets one bash, in a new folder that holds only a link to `fixtures`. Every fenced block is one of:

- A `console` block. A command starts with `$ `, and goes on after a line that ends in a backslash. The lines
  under it are its standard output and error, where a line of `…` stands for any lines. It must exit with 0,
  unless the next command is `echo $?`.
- A file, if the paragraph before it ends in "Save this as `NAME`:" or "Add this to `NAME`:".
- An example that cannot run here, if that paragraph ends in "(not run in CI):".

Times and process ids may differ from the page's. So may ids: once a page has shown one, it stands for the
real one in later commands and output. A page writes its folder as /home/you, and gives a daemon the address
127.0.0.1:7411, for which a free port is used. `cargo run --` runs the binary. `cargo test`, `cargo install`
and `pip install` do nothing, since .ci/run has run them: `python3` must have the wheel and its extras.
"""

import argparse
import ctypes
import os
import re
import select
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

COMMAND_TIMEOUT_SECONDS = 60
PR_SET_CHILD_SUBREAPER = 36
PAGE_FOLDER = "/home/you"
PAGE_ADDRESS = "127.0.0.1:7411"
ID = r"\b[0-9A-HJKMNP-TV-Z]{26}\b"
VARYING = [
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?Z?",
    r"\b\d\d:\d\d:\d\d(?:\.\d+)?",
    r"\b\d+(?:\.\d+)?m?s\b",
    r"(?<=process )\d+",
]
# What bash says of a background job that was killed. A terminal words it differently, so pages leave it out.
JOB_NOTICE = r"(?m)^bash: line \d+: +\d+ Killed .*\n"
INSTALLERS = """
pip() { [[ $1 == install ]]; }
cargo() {
  case "$1 $2" in
    "run --") relane "${@:3}" ;;
    "test "* | "install "*) ;;
    *) echo "not checked: cargo $*"; return 1 ;;
  esac
}
"""


class PageError(Exception):
    """A page cannot be run, or does not say what really happens."""


@dataclass
class Step:
    line: int
    command: str
    output: str = ""


def steps_of(page: str) -> Iterator[Step]:
    for block in re.finditer(r"(?ms)^ *```(\w*)[^\n]*\n(.*?)^ *```$", page):
        language, body = block.groups()
        line = page.count("\n", 0, block.start(2)) + 1
        before = " ".join(page[: block.start()].split())
        if before.endswith("(not run in CI):"):
            continue
        if file := re.search(r"(Save this as|Add this to) `([^`]+)`:$", before):
            redirect = ">" if file[1] == "Save this as" else ">>"
            yield Step(line, f"printf %s {shlex.quote(body)} {redirect} {shlex.quote(file[2])}")
        elif language == "console" and body.startswith("$ "):
            for step in re.finditer(r"(?m)^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", body):
                yield Step(line + body.count("\n", 0, step.start()), step[1], step[2])
        else:
            raise PageError(f"line {line}: this block is not commands, a file, or marked as not run in CI")


def tidy(output: str) -> str:
    """Ends each line with one newline and no spaces, and drops the empty lines at the end."""
    return "".join(line.rstrip() + "\n" for line in output.rstrip().splitlines())


def matches(shown: str, printed: str, ids: dict[str, str]) -> bool:
    """Compares two outputs, and adds the real id for each new one of the page to `ids`."""
    pattern = ""
    for index, part in enumerate(re.split(f"(?m)(^…\n|{'|'.join([ID, *VARYING])})", tidy(shown))):
        if index % 2 == 0:
            pattern += re.escape(part)
        elif part == "…\n":
            pattern += r"(?:.*\n)*?"
        elif not re.fullmatch(ID, part):
            pattern += f"(?:{'|'.join(VARYING)})"
        elif part in ids:
            pattern += ids[part]
        else:
            pattern += f"(?P=_{part})" if f"<_{part}>" in pattern else f"(?P<_{part}>{ID})"
    match = re.fullmatch(pattern, tidy(printed))
    if match:
        ids.update({name[1:]: real for name, real in match.groupdict().items()})
    return match is not None


class Shell:
    """One bash, which keeps its folder, variables and jobs from one command to the next."""

    def __init__(self, binary: Path, scratch: Path) -> None:
        self.output = scratch / "output"
        self.home = scratch / "home"
        self.status = 0
        with socket.socket() as listener:
            listener.bind(("127.0.0.1", 0))
            self.address = f"127.0.0.1:{listener.getsockname()[1]}"
        self.home.mkdir()
        (self.home / "fixtures").symlink_to(Path(__file__).resolve().parents[2] / "fixtures")
        (scratch / "bin").mkdir()
        (scratch / "bin/relane").symlink_to(binary)
        path = f"{scratch}/bin:{os.environ['PATH']}"
        self.bash = subprocess.Popen(
            ["bash", "--norc", "-o", "pipefail"],
            cwd=self.home,
            env={"PATH": path, "HOME": str(self.home), "USER": "you", "LC_ALL": "C.UTF-8"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        )
        self.run(INSTALLERS)

    def run(self, command: str) -> str:
        """Gives what the command printed, and leaves its exit status in `status`."""
        assert self.bash.stdin and self.bash.stdout
        self.output.write_text("")
        quoted = shlex.quote(command.replace(PAGE_ADDRESS, self.address))
        redirects = f"</dev/null >>{shlex.quote(str(self.output))} 2>&1"
        print(f"(exit {self.status}); eval {quoted} {redirects}; echo $?", file=self.bash.stdin, flush=True)
        ended = select.select([self.bash.stdout], [], [], COMMAND_TIMEOUT_SECONDS)[0]
        status = self.bash.stdout.readline() if ended else ""
        printed = re.sub(JOB_NOTICE, "", self.output.read_text())
        if not status:
            raise PageError(f"`{command}` {'ended the shell' if ended else 'timed out'}, after:\n{printed}")
        self.status = int(status)
        return printed.replace(self.address, PAGE_ADDRESS).replace(str(self.home), PAGE_FOLDER)


def kill_descendants() -> None:
    """Orphans become our children, so this also reaches tools that have a session of their own."""
    while True:
        children = []
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                    children.append(int(stat.parent.name))
        if not children:
            return
        for child in children:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def check(steps: list[Step], shell: Shell) -> None:
    ids: dict[str, str] = {}
    for index, step in enumerate(steps):
        printed = shell.run(re.sub(ID, lambda shown: ids.get(shown[0], shown[0]), step.command))
        status_is_shown = index + 1 < len(steps) and steps[index + 1].command == "echo $?"
        if shell.status != 0 and not status_is_shown:
            raise PageError(f"line {step.line}: `{step.command}` exited with {shell.status}:\n{printed}")
        if not matches(step.output, printed, ids):
            raise PageError(
                f"line {step.line}: `{step.command}`\n--- the page:\n{step.output}--- printed:\n{printed}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("pages", type=Path, nargs="+")
    arguments = parser.parse_args()
    if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        sys.exit("cannot adopt the processes that a page leaves behind")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))

    failed = False
    for page in arguments.pages:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                steps = list(steps_of(page.read_text()))
                if not steps:
                    raise PageError("it has no commands")
                check(steps, Shell(arguments.binary.resolve(strict=True), Path(scratch).resolve()))
                print(f"{page}: {len(steps)} steps ran as shown", flush=True)
            except PageError as error:
                print(f"{page}: {error}", file=sys.stderr)
                failed = True
            finally:
                kill_descendants()
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
