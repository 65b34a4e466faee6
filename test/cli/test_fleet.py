"""Several inputs. A process costs seconds, so the rules are tested on jobs that run in this one."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from support.commands import contents
from support.streams import drive, write_bag

from sceneflow_perception.cli import main
from sceneflow_perception.cli.fleet import cluster, command
from sceneflow_perception.cli.fleet.names import unique_names
from sceneflow_perception.cli.fleet.processes import thread_limits
from sceneflow_perception.cli.fleet.records import code_version
from sceneflow_perception.evaluation.ranking import Entry, Ranking
from sceneflow_perception.evaluation.summary import Summary
from sceneflow_perception.io import open_recording

RUN = ["run", "a", "b.mcap", "--out", "flow"]


@pytest.fixture(autouse=True)
def bags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, count in (("a", 3), ("b.mcap", 2)):
        write_bag(tmp_path / name, [entry for entry in drive(count) if entry[0] == "points"])


@pytest.fixture
def ran(monkeypatch):
    """The names of the jobs that have run, here in this process."""
    names = []

    def run_here(jobs, _):
        for job in jobs:
            names.append(job.name)
            try:
                yield job, job.run(lambda _: None)
            except ValueError as error:
                yield job, Summary(error=str(error))

    monkeypatch.setattr(command, "run_here", run_here)
    return names


def results_in(path):
    with open_recording(path) as recording:
        return recording.topics["/lidar_flow/scene_flow"].count


def listing(folder):
    return sorted(path.name for path in Path(folder).glob("[!.]*"))


def writer_of(name, processes):
    """The one of `processes()` that writes the bag of this name, as soon as it does."""
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        if any(Path("flow").glob(f"{name}.partial-*")):
            for process in processes():
                if any(f"/{name}.partial-" in file.path for file in process.open_files()):
                    return process
        time.sleep(0.02)
    raise TimeoutError(name)


def test_names():
    def names(*paths, **owners):
        return unique_names([Path("/logs", path) for path in paths], owners)

    assert names("a.mcap", "b/metadata.yaml", "c.db3.zstd", "d.1.mp4") == ["a", "b", "c", "d.1"]
    assert names("car1/log.mcap", "car2/Log.mcap", "x") == ["car1_log", "car2_Log", "x"]
    assert names("a", "a.mcap", "a.bag") == ["a", "a_mcap", "a_bag"]
    assert names("car1/log", "car2/log", log="/logs/car2/log") == ["car1_log", "log"]
    assert names("car1/log", log="/logs/car2/log") == ["car1_log"]


def test_a_repeated_command_makes_only_what_is_missing(ran, capsys):
    assert main(["run", "./a", *RUN[1:]]) == 0
    assert (results_in("flow/a"), results_in("flow/b"), listing("flow")) == (2, 1, ["a", "b"])
    bags = contents(Path("flow"))
    assert main(RUN) == main([*RUN, "--force", "--jobs", "2"]) == 0
    assert ran == ["a", "b"] and "Skipping 2 finished" in capsys.readouterr().out
    shutil.rmtree("flow/b")
    assert main([*RUN, "--video", "clips", "--export", "files", "--format", "csv"]) == 0
    assert listing("clips") == ["a.mp4", "b.mp4"] and Path("files/a/objects.csv").exists()
    assert results_in("flow/b") == 1 and contents(Path("flow/a")).items() <= bags.items()


def test_a_pattern_over_the_outputs_takes_only_the_bags(ran):
    assert main([*RUN, "--report", "flow.html", "--video", "flow"]) == 0
    assert listing("flow") == ["a", "a.html", "a.mp4", "b", "b.html", "b.mp4"]
    assert main(["eval", "bag", *(f"flow/{name}" for name in listing("flow"))]) == 0
    assert ran == ["a", "b", "a", "b"]


def test_other_settings_or_a_changed_input_are_not_finished(ran, capsys):
    assert main(RUN) == 0
    before = contents(Path("flow"))
    assert main([*RUN, "--moving-speed", "2"]) == 1
    assert "flow/a was made with other settings (--moving-speed)" in capsys.readouterr().out
    shutil.copyfile("a/a.mcap", "b.mcap")
    assert main(RUN) == 1
    assert "flow/b was made before its input changed" in capsys.readouterr().out
    assert contents(Path("flow")) == before
    assert main([*RUN, "--force"]) == 0
    assert ran == ["a", "b", "b"] and results_in("flow/b") == 2
    Path("flow/a/notes.txt").write_text("mine")
    assert main([*RUN, "--force"]) == 1
    assert Path("flow/a/notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ([*RUN, "--jobs", "0"], "at least 1"),
        ([*RUN, "--moving-speed", "-1"], "moving_speed"),
        ([*RUN, "--export", "flow"], "a place of its own"),
        ([*RUN, "--report", "pages"], "such as fleet.html"),
        ([*RUN, "--cluster", ""], "is empty"),
        (["run", "a", "b.mcap", "--out", ".", "--force"], "destroy the input at"),
        (["run", "b.mcap", "--jobs", "1", "--out", "a"], "is a file, a bag or an export"),
        (["eval", "bag", "a", "b.mcap", "--boxes", "boxes.csv"], "put {name} or {folder} in it"),
        (["eval", "bag", "a", "b.mcap", "--compare", "old"], "--compare gives old for both"),
        (["eval", "bag", "a", "b.mcap", "--compare", "speed=1"], "no setting"),
    ],
)
def test_what_would_fail_for_all_is_refused_once(words, reason, ran, capsys):
    assert main(words) == 1
    assert reason in capsys.readouterr().err and not ran and listing(".") == ["a", "b.mcap"]


def test_a_job_that_has_finished_elsewhere_leaves_no_second_result(monkeypatch):
    def run_twice(jobs, _):
        for job in jobs:
            yield job, job.run(lambda _, job=job: job.run(lambda _: None))

    monkeypatch.setattr(command, "run_here", run_twice)
    assert main(RUN) == main(RUN) == 0 and listing("flow") == ["a", "b"]


def test_no_output_replaces_what_another_input_links_to(ran, capsys):
    assert main(RUN) == 0
    Path("c").mkdir()
    Path("c/c.mcap").symlink_to(Path("flow/a/a.mcap").resolve())
    assert main(["run", "a", "c", "--out", "flow", "--moving-speed", "2", "--force"]) == 1
    assert "would destroy the input" in capsys.readouterr().err and ran == ["a", "b"]


def test_eval_ranks_each_input_and_compares_within_it(ran, capsys):
    assert main(RUN) == 0
    words = ["eval", "bag", "a", "b.mcap", "c", "--compare", "flow/{name}", "--json", "scores.json"]
    assert main(words) == 1
    ranking = json.loads(Path("scores.json").read_text())
    failed, *finished = ranking["recordings"]
    assert (ranking["version"], ranking["totals"]["results"], failed["name"]) == (1, 3, "c")
    assert [list(each["compared"]) for each in finished] == [["flow/{name}"]] * 2
    assert json.loads(Path("scores/a.json").read_text())["compared"]["flow/a"]["source"] == "flow/a"
    assert main([word for word in words if word != "c"]) == 0  # the ranking loses nothing, so it needs no --force
    assert ran == ["a", "b", "a", "b", "c"]
    assert main([word for word in words if word != "a"]) == 1
    assert "scores.json exists" in capsys.readouterr().err


def test_the_ranking_puts_the_worst_first_and_keeps_names_as_text():
    name = '<b>"x" #1\x1b[2J'
    summaries = {
        "clean": Summary(results=10, metrics={"movers": 30, "tracked": 1.0}),
        "later": None,
        name: Summary(results=10, metrics={"movers": 10, "tracked": 0.6}, faults={"missed": 1}, fault_frames=4),
        "damaged": Summary(results=100, warnings={"<i>cut": 100}),
        "broken": Summary(error="<u>no bag"),
    }
    ranking = Ranking(Entry(n, Path(n), each, {"report": Path("r", f"{n}.html")}) for n, each in summaries.items())
    assert [entry.name for entry in ranking.entries] == ["broken", "damaged", name, "clean", "later"]
    assert ranking.totals[""] == pytest.approx({"results": 120, "problems": 104 / 120, "movers": 40, "tracked": 0.9})
    page = ranking.html(Path("r.html"))
    assert not any(raw in page for raw in ('<b>"x', "<i>", "<u>")) and "\x1b" not in ranking.text()
    assert 'href="./r/%3Cb%3E%22x%22%20%231%1B%5B2J.html"' in page


def test_a_share_of_the_threads_is_never_more_than_the_user_allows(monkeypatch):
    monkeypatch.setattr(os, "environ", {"NUMBA_NUM_THREADS": "2"})
    limits = thread_limits(4)
    assert (limits["OMP_NUM_THREADS"], limits["OPENCV_FOR_THREADS_NUM"], limits["NUMBA_NUM_THREADS"]) == ("4", "4", "2")
    assert set(thread_limits(0).values()) == {"1"}


def test_a_killed_job_stops_no_other_and_ctrl_c_keeps_what_is_finished():
    shutil.copytree("a", "c")
    words = [sys.executable, "-m", "sceneflow_perception", "run", "a", "b.mcap", "c", "--out", "flow"]
    with psutil.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        writer_of("a", process.children).kill()
        last = writer_of("c", process.children)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate()
    assert process.returncode == 130 and "kept 1 of 3 recordings" in err and not last.is_running()
    assert "Failed: a: its process was ended by signal 9" in out
    assert listing("flow") == ["b"] and results_in("flow/b") == 1


def test_a_cluster_finishes_the_work_of_a_killed_worker():
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with ExitStack() as stack:
        local = stack.enter_context(distributed.LocalCluster(n_workers=0, protocol="tcp", **loopback))
        words = [sys.executable, "-m", "distributed.cli.dask_worker", local.scheduler_address, "--host", "127.0.0.1"]
        words += ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        workers = [stack.enter_context(psutil.Popen(words, stderr=subprocess.DEVNULL)) for _ in range(2)]
        local.wait_for_workers(2, timeout=120)
        pool = stack.enter_context(ThreadPoolExecutor())
        for worker in workers:
            stack.callback(lambda worker=worker: worker.poll() is not None or worker.kill())
        killing = pool.submit(
            lambda: writer_of("a", lambda: [job for each in workers for job in each.children()]).parent().kill()
        )
        assert main([*RUN, "--cluster", local.scheduler_address]) == 0
        killing.result()
        assert len(local.scheduler.workers) == 1
    assert (results_in("flow/a"), results_in("flow/b"), listing("flow")) == (2, 1, ["a", "b"])


def test_a_worker_says_what_keeps_it_from_the_work():
    check, version = cluster._task(), code_version()
    assert check(version, ["a"], ["b.mcap"]) == ""
    assert "another version" in check("0", [], [])
    assert "cannot see c" in check(version, ["a", "c"], [])
    assert "does not share the folder flow" in check(version, [], ["flow/marker"])
