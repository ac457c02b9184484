"""``fleet crawl --workers``."""

import contextlib
import os
import pty
import re
import signal
import subprocess
import sys

import psutil
import pytest

from tests.projects import project_file
from tests.support.wait import wait_for

#: Records what its process did, and can be made to start late or to crash.
SPIDER = project_file("noting_walk")


@pytest.fixture(autouse=True)
def spider(fleet):
    fleet.write_spider(SPIDER, FLEET_LEASE_SECONDS=3)


def notes(fleet, name):
    file = fleet.directory / name
    return file.read_text().split() if file.exists() else []


def supervise(fleet, count, *args, **settings):
    return fleet.start("crawl", "walk", "--workers", count, *args, **settings)


def joined(supervisor, count):
    """The live workers, once ``count`` have joined."""
    wait_for(lambda: supervisor.log.count("joined the crawl") >= count, 90, lambda: supervisor.log)
    return psutil.Process(supervisor.pid).children()


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_workers_share_one_run_and_a_dead_one_is_replaced(fleet, site):
    site.build(pages=300, hosts=8)
    site.delay = 0.05
    release = site.hold("/page/0")
    supervisor = supervise(fleet, 2, "-a", "label=x=y z", CONCURRENT_REQUESTS=4)
    victim = joined(supervisor, 2)[1]
    victim.kill()
    workers = joined(supervisor, 3)
    release.set()
    assert supervisor.wait() == 0
    assert fleet.stored_urls() == site.urls
    assert {(item["pid"], item["label"]) for item in fleet.items()} == {
        (worker.pid, "x=y z") for worker in workers
    }
    assert "was killed by signal 9. Starting it again" in supervisor.log


def test_a_worker_that_starts_after_the_end_begins_no_second_run(fleet, site):
    gate = fleet.write("followers-wait", "")
    supervisor = supervise(fleet, 2, SCHEDULER_FLUSH_ON_START=True)
    wait_for(lambda: notes(fleet, "closes"), message="the first worker to finish alone")
    gate.unlink()
    assert supervisor.wait() == 0
    assert notes(fleet, "closes") == ["finished", "finished"]
    assert len(notes(fleet, "starts")) == 1
    assert len(site.hits()) == site.pages


def test_a_restart_after_the_end_begins_no_second_run_but_the_next_command_does(fleet, site):
    fleet.write_spider(project_file("crashes_after_closing"))
    supervisor = supervise(fleet, 1)
    assert supervisor.wait() == 0
    assert "exited with 9. Starting it again" in supervisor.log
    assert len(site.hits()) == site.pages
    assert supervise(fleet, 1).wait() == 0
    assert len(site.hits()) == 2 * site.pages


def test_a_crash_loop_ends_with_an_error(fleet):
    fleet.write("crash", "")
    supervisor = supervise(fleet, 1, FLEET_LEASE_SECONDS=0.5)
    assert supervisor.wait(240) == 1
    assert len(notes(fleet, "starts")) == 12
    assert "Every worker keeps dying" in supervisor.log


@pytest.mark.parametrize("everyone", [False, True], ids=["ctrl-c", "systemd"])
def test_a_signal_lets_the_jobs_in_flight_finish(fleet, site, everyone):
    release = site.hold("/page/0")
    supervisor = supervise(fleet, 2, FLEET_LEASE_SECONDS=30)
    workers = joined(supervisor, 2)
    site.wait_for_requests(1)
    os.killpg(supervisor.pid, signal.SIGTERM if everyone else signal.SIGINT)
    for worker in workers if everyone else []:
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.terminate()
    wait_for(lambda: supervisor.log.count("Closing spider (shutdown)") == 2)
    release.set()
    assert supervisor.wait() == 0
    assert fleet.stored_urls() == {site.start_url}
    assert all(map(is_gone, workers))


def test_a_second_signal_kills_the_workers(fleet, site):
    site.hold("/page/0")
    supervisor = supervise(fleet, 1)
    [worker] = joined(supervisor, 1)
    site.wait_for_requests(1)
    supervisor.terminate()
    supervisor.wait_for_log("Closing spider (shutdown)")
    supervisor.terminate()
    assert supervisor.wait() == 128 + signal.SIGTERM
    assert is_gone(worker)


def test_workers_do_not_outlive_a_killed_supervisor_even_if_stuck(fleet, site):
    site.hold("/page/0")
    supervisor = supervise(fleet, 2)
    workers = joined(supervisor, 2)
    site.wait_for_requests(1)
    supervisor.kill()
    wait_for(lambda: all(map(is_gone, workers)), message="the workers to end")
    assert notes(fleet, "closes") == ["shutdown"]


def test_a_first_worker_that_cannot_start_ends_the_command(fleet, redis_server):
    redis_server.kill()
    supervisor = supervise(fleet, 3)
    assert supervisor.wait() == 1
    assert "Cannot reach Redis" in supervisor.log
    assert supervisor.log.count(" is process ") == 1


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("walk --workers 2 -o items.csv -s FLEET_FEEDS=worker", "write to the same file"),
        ("walk --workers 0", "at least 1"),
        ("walk --workers 2 -s ADDONS={}", "needs ADDONS"),
        ("walk --workers 2 -s FLEET_LEASE_SECONDS=soon", "FLEET_LEASE_SECONDS is 'soon'"),
        ("wlak", "This project has: walk"),
    ],
)
def test_a_mistake_is_explained_once(fleet, site, args, message):
    result = fleet.run("crawl", *args.split())
    assert result.returncode == 2
    assert result.stderr.count(message) == 1
    assert site.requests == []


@pytest.mark.parametrize("is_beside", [False, True])
def test_outside_a_project_a_terminal_shows_the_progress(fleet, site, tmp_path, is_beside):
    release = site.hold("/page/0")
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "crawler.cli", "crawl", "pages", "--workers", "2"]
    command += ["-a", f"url={site.start_url}", "-s", "FLEET_FETCH_MODE=http"]
    # An unfinished run with other arguments has the spider's own crawl.
    other = [*command[:5], "-a", f"url={site.url('/other')}", "-s", "FLEET_ROLE=plan"]
    if is_beside:
        subprocess.run(other, cwd=tmp_path, env=fleet.environment, check=True, capture_output=True)
    shown = ""
    with subprocess.Popen(command, cwd=tmp_path, env=fleet.environment, stderr=terminal) as process:
        os.close(terminal)
        try:
            # Reading fails once the last process has closed the terminal.
            with contextlib.suppress(OSError):
                while chunk := os.read(screen, 65536):
                    shown += chunk.decode(errors="replace")
                    if "1 leased" in shown and shown.count("joined the crawl") == 2:
                        release.set()
            assert process.wait(60) == 0, shown
        finally:
            process.kill()
            os.close(screen)
    assert re.search(f"pages{'@.{8}' * is_beside}: 0 done, 0 waiting, 1 leased", shown)
    # No log line runs on from the progress line.
    assert not re.search(r"\d dead\d", shown)
    assert (tmp_path / "data" / "records.db").exists()
