"""Follows a page of the manual as its reader would, one code block after another."""

import os
import re
import subprocess
import sys
from collections import deque
from dataclasses import dataclass
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.support.clusters import Cluster

ROOT = Path(__file__).parents[2]
DEFAULT_URL = "http://127.0.0.1:8000"
DECIMAL = r"[-+]?\d+\.\d+"


@dataclass
class Block:
    language: str
    code: str
    shown: str = ""
    """The output that the page shows for this block, in a `text` block after it."""


def blocks_of(page):
    """Return every code block of a page, including indented ones and those within lists."""
    blocks = []
    for token in MarkdownIt().parse(page.read_text()):
        if token.type == "fence" and token.info == "text":
            assert blocks and not blocks[-1].shown, f"No command prints:\n{token.content}"
            blocks[-1].shown = token.content
        elif token.type in ("fence", "code_block"):
            blocks.append(Block(token.info, token.content))
    return blocks


def is_same_line(shown, printed):
    """Say whether a line of a page stands for a printed line.

    "…" stands for any text. Ids and the widths of columns may differ. Decimals need only be close,
    because the versions of XGBoost draw different samples.
    """
    parts = re.split(rf"(…|job_[0-9a-f]+|\s+|{DECIMAL})", shown.strip())
    pattern, decimals = "", []
    for part in parts:
        if part == "…":
            pattern += ".*?"
        elif part.isspace():
            pattern += r"\s+"
        elif re.fullmatch("job_[0-9a-f]+", part):
            pattern += "job_[0-9a-f]+"
        elif re.fullmatch(DECIMAL, part):
            pattern += f"({DECIMAL})"
            decimals.append(float(part))
        else:
            pattern += re.escape(part)
    match = re.fullmatch(pattern, printed.strip())
    return bool(match) and [*map(float, match.groups())] == pytest.approx(decimals, 0.03, 0.02)


def assert_shows(shown, printed):
    """Assert that each line of `shown` was printed, in that order."""
    remaining = iter(printed.splitlines())
    for line in shown.splitlines():
        if line.strip() not in ("", "…"):
            found = any(is_same_line(line, each) for each in remaining)
            assert found, f"The page shows:\n{line}\nThe command printed:\n{printed}"


class Reader(Cluster):
    """A terminal in a folder that stands for the checkout, and the blocks of `page` that are left.

    Each method takes the page's next block, and checks that it holds `text`, so that a test reads
    in the page's order. Variables and the current folder carry over from block to block. Leaving
    the context fails if any block was neither run nor skipped with a reason.
    """

    def __init__(self, page, folder):
        super().__init__(folder)
        self.blocks = deque(blocks_of(ROOT / page))
        self.url, self.cwd = DEFAULT_URL, self.folder
        del self.environment["BOOSTYARD_STATE_DIR"], self.environment["BOOSTYARD_DATA_ROOTS"]
        self.environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        # The tests' own environment stands in for the one that `make install` creates.
        (self.folder / ".venv").symlink_to(sys.prefix)
        for name in ("examples", ".env.example", "docker-compose.yml"):
            (self.folder / name).symlink_to(ROOT / name)

    def start(self):
        """Start nothing, because some pages start the service themselves."""

    def __exit__(self, error_type=None, *_):
        super().__exit__()
        if error_type is None:
            assert not self.blocks, f"No test covers this block:\n{self.blocks[0].code}"

    def take(self, text):
        block = self.blocks.popleft()
        assert text in block.code, f"Expected {text!r} in the next block:\n{block.code}"
        return block

    def follow(self, text, replace=None, status=0):
        """Run the next block, check its exit status and its shown output, and return its output."""
        block = self.take(text)
        code = block.code.replace(DEFAULT_URL, self.url)
        for old, new in (replace or {}).items():
            assert old in code
            code = code.replace(old, new)
        if block.language == "python":
            (self.cwd / "program.py").write_text(code)
            code = "python program.py"
        else:
            assert block.language == "sh"
        printed = self.shell(code, status)
        assert_shows(block.shown, printed)
        return printed

    def shell(self, code, status=0):
        """Run `code` in bash, and return its output and its errors in the order of printing."""
        saved = self.folder / "variables"
        done = subprocess.run(
            ["bash", "-aeo", "pipefail", "-c", f"trap \"env -0 > '{saved}'\" EXIT\n{code}"],
            cwd=self.cwd,
            env=self.environment | {"PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        print(f"$ {code}\n{done.stdout}")
        assert done.returncode == status, done.stdout
        self.environment = dict(
            each.split("=", 1) for each in saved.read_text().split("\0") if each
        )
        self.cwd = Path(self.environment["PWD"])
        return done.stdout

    def skip(self, text, because):
        """Check only the syntax of the next block, which cannot run here, and return its code."""
        block = self.take(text)
        assert because and block.language == "sh" and not block.shown
        subprocess.run(["bash", "-n", "-c", block.code], check=True)
        return block.code

    def serve(self, code="boostyard serve"):
        """Run code that ends with `boostyard serve` in another terminal, on a free port."""
        self.spawn_command("serve", ["bash", "-ec", f"{code.strip()} --port 0 --cpus 2"])
        self.connect("serve")
        self.wait_for_log("serve", "worker ready")
        self.environment["BOOSTYARD_URL"] = self.url

    def follow_serve(self, text):
        """Run the next block, which starts the service."""
        self.serve(self.take(text).code)
