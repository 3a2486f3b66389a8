"""Locks on a file system without `flock`, as some Lustre mounts are."""

import concurrent.futures
import errno
import fcntl
import os
import signal
import subprocess
import sys
import time

import pytest

from fscil_jax import paths
from fscil_jax.storage import leases, locks


@pytest.fixture
def folder(tmp_path, monkeypatch):
    def flock(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(leases, "SECONDS", 6)
    return paths.as_path(tmp_path)


def test_a_live_holder_keeps_others_out_until_it_ends(folder):
    with locks.held(folder, wait=False) as first, locks.held(folder, wait=False) as second:
        assert (first, second) == (True, False)
    with locks.held(folder, wait=False) as third:
        assert third


def test_a_killed_holders_claim_runs_out(folder, caplog):
    (folder / locks.CLAIMS).mkdir()
    (claim := folder / locks.CLAIMS / "killed").touch()
    os.utime(claim, (time.time() - 4,) * 2)
    with caplog.at_level("INFO", "fscil_jax"), locks.held(folder, wait=False) as is_held:
        assert (is_held, claim.exists()) == (True, False)
    assert f"waiting for the lock {folder / locks.CLAIMS}" in caplog.text


def test_writers_take_turns(folder):
    (count := folder / "count").write_text("0")

    def increase(_):
        with locks.locked(folder):
            value = int(count.read_text())
            time.sleep(0.01)
            count.write_text(str(value + 1))

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        list(threads.map(increase, range(12)))
    assert count.read_text() == "12"


PAUSED = """
import sys, time
from fscil_jax import paths
from fscil_jax.storage import leases
leases.SECONDS = 1.5
with leases.held(paths.as_path(sys.argv[1]), wait=False):
    time.sleep(0.1)
    print(flush=True)
    time.sleep(60)
"""


def test_a_holder_that_was_paused_too_long_stops(tmp_path):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", PAUSED, tmp_path], **pipes, text=True) as holder:
        holder.stdout.readline()
        holder.send_signal(signal.SIGSTOP)
        time.sleep(1.5)
        holder.send_signal(signal.SIGCONT)
        assert "lost the lock" in holder.communicate()[1]
    assert holder.returncode == 1
