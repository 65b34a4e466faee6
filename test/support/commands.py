"""The `sceneflow` command as a process of its own, in trouble."""

import resource
import signal
import subprocess
import sys

_SIGNALLING = """
import os, pkgutil, sys
from sceneflow_perception.cli import main
place, first_call, number = sys.argv.pop(1), int(sys.argv.pop(1)), int(sys.argv.pop(1))
owner, _, name = place.rpartition(".")
owner, calls = pkgutil.resolve_name(owner), []
original = getattr(owner, name)
def signalling(*arguments, **options):
    calls.append(None)
    for _ in range(2 * (len(calls) >= first_call)):
        os.kill(os.getpid(), number)
    return original(*arguments, **options)
setattr(owner, name, signalling)
sys.exit(main())
"""


def _run(program, words, **options):
    done = subprocess.run([sys.executable, *program, *map(str, words)], capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def interrupted(words, *, at, call, number=signal.SIGINT):
    """Signals come in pairs whenever the function `at` is entered, from its `call`th time on. Returns the last line."""
    done = _run(["-c", _SIGNALLING, at, str(call), str(int(number))], words)
    assert done.returncode == 128 + number, done.stderr
    return done.stderr.splitlines()[-1]


def on_a_full_disk(words, room):
    """No file may grow beyond `room` bytes. Returns the last line."""
    limit = resource.RLIMIT_FSIZE, (room, room)
    done = _run(["-m", "sceneflow_perception"], words, preexec_fn=lambda: resource.setrlimit(*limit))
    assert done.returncode == 1, done.stderr
    return done.stderr.splitlines()[-1]


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}
