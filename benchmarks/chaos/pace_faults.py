"""The faults of the pace trials. Each sets one up, and it lasts as long as the trial."""

import threading

from benchmarks.chaos.pace import Fault, Trial
from tests.support.site import Answer, Site


def _scripted(trial: Trial, paths: list[str], answer: Answer | int, host: int = 0) -> list[str]:
    for path in paths:
        trial.site.script(path, answer, host=host)
    return [trial.site.url(path, host) for path in paths]


def _section(trial: Trial, answer: Answer | int) -> list[str]:
    """As many URLs as there are healthy pages."""
    return _scripted(trial, [f"/bad/{n}" for n in range(len(trial.healthy))], answer)


def _other_origin(trial: Trial, robots: Answer | int) -> None:
    other = trial.stack.enter_context(Site())
    other.script("/robots.txt", robots)
    trial.mix_in([other.url(f"/page/{n}") for n in range(len(trial.healthy) // 4)])


def bad_urls_at_both_ends(trial: Trial) -> None:
    bad = _scripted(trial, [f"/bad/{n}" for n in range(40)], 502)
    trial.urls[:] = [*bad[:10], *trial.urls, *bad[10:]]


def section_fails_in_front(trial: Trial) -> None:
    trial.urls[:0] = _section(trial, 502)


def section_fails_throughout(trial: Trial) -> None:
    trial.mix_in(_section(trial, 502))


def section_times_out(trial: Trial) -> None:
    trial.fleet.settings["DOWNLOAD_TIMEOUT"] = 1
    trial.mix_in(_section(trial, Answer(delay=60)))


def section_hangs_throughout(trial: Trial) -> None:
    """At Scrapy's default timeout, which is longer than the trial."""
    trial.fleet.settings["DOWNLOAD_TIMEOUT"] = 180
    trial.mix_in(_section(trial, Answer(delay=3600)))


def section_hangs_in_front(trial: Trial) -> None:
    """On a host with one permit."""
    trial.fleet.settings |= {"DOWNLOAD_TIMEOUT": 180, "CONCURRENT_REQUESTS_PER_DOMAIN": 1}
    trial.urls[:0] = _section(trial, Answer(delay=3600))


def url_hangs(trial: Trial) -> None:
    trial.mix_in(_scripted(trial, ["/hangs"], Answer(delay=3600)))


def other_origins_robots_fails(trial: Trial) -> None:
    _other_origin(trial, 503)


def other_origins_robots_hangs(trial: Trial) -> None:
    _other_origin(trial, Answer(delay=3600))


def own_robots_fails_later(trial: Trial) -> None:
    trial.fleet.settings["FLEET_ROBOTS_TTL"] = 3
    trial.site.script("/robots.txt", 404, 503)


def spider_stops_videos(trial: Trial) -> None:
    video = Answer(body="v", headers={"Content-Type": "video/mp4"})
    trial.urls[:0] = _scripted(trial, [f"/clip/{n}" for n in range(30)], video)


def suspects_after_two_kills(trial: Trial) -> None:
    """Two workers are killed with the same 50 slow pages of other hosts."""
    slow = Answer(delay=0.4, hold=threading.Event())
    trial.urls[:0] = [
        url for host in range(1, 51) for url in _scripted(trial, ["/slow"], slow, host)
    ]
    trial.fleet.settings["CONCURRENT_REQUESTS"] = 64
    assert trial.fleet.run("pause", trial.fleet.name, "--host", trial.site.host()).returncode == 0
    for kills in (1, 2):
        worker = trial.fleet.start_worker()
        trial.site.wait_for_requests(50 * kills, "/slow")
        worker.kill()
    slow.hold.set()
    assert trial.fleet.run("resume", trial.fleet.name, "--host", trial.site.host()).returncode == 0


def callback_hangs(trial: Trial) -> None:
    """On one of two workers."""
    trial.workers = 2
    trial.urls[20:20] = _scripted(trial, ["/spins"], 200)


def _flood(trial: Trial, requests: int, size: int) -> None:
    trial.fleet.settings["FLOOD"] = [trial.site.url("/page/0", host=1), requests, size]
    trial.urls[:0] = _scripted(trial, ["/floods"], 200)


def callback_floods(trial: Trial) -> None:
    _flood(trial, 500_000, 0)


def requests_are_large(trial: Trial) -> None:
    _flood(trial, 1000, 600_000)


def redis_is_full(trial: Trial) -> None:
    """From the time that the healthy pages are queued, with a callback waiting to add more."""
    _flood(trial, 10_000, 0)
    trial.fleet.crawl(FLEET_ROLE="plan")
    trial.redis.ask("CONFIG SET", "maxmemory", 1)


def start_is_endless(trial: Trial) -> None:
    """Its other host's requests fill the queue before the healthy pages, and never end."""
    other = trial.site.url("/page/0", host=1)
    trial.urls[:0] = [f"{other}?before={number}" for number in range(3000)]
    trial.fleet.settings |= {"ENDLESS_URL": other, "FLEET_HIGH_WATER": 1000}


def descriptors_are_few(trial: Trial) -> None:
    """As many as there are hosts that keep their connections open."""
    trial.fleet.settings["OPEN_FILES"] = 64
    trial.mix_in([trial.site.url("/page/0", host) for host in range(1, 64)])


FAULTS: list[Fault] = [
    bad_urls_at_both_ends,
    section_fails_in_front,
    section_fails_throughout,
    section_times_out,
    section_hangs_throughout,
    section_hangs_in_front,
    url_hangs,
    other_origins_robots_fails,
    other_origins_robots_hangs,
    own_robots_fails_later,
    spider_stops_videos,
    suspects_after_two_kills,
    callback_hangs,
    callback_floods,
    requests_are_large,
    redis_is_full,
    start_is_endless,
    descriptors_are_few,
]
