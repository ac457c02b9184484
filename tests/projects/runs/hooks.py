import json
import os
import signal
from pathlib import Path

from crawler.policy.verdict import Verdict
from crawler.scheduling.scheduler import worker_opened
from crawler.signals import run_finished


def pass_through(point):
    """Writes the point to a file. The first worker to reach the one named in ``die`` is killed."""
    with open("points", "a") as file:
        print(point, file=file)
    if (fuse := Path("die")).exists() and fuse.read_text() == point:
        fuse.unlink()
        os.kill(os.getpid(), signal.SIGKILL)


class Hooks:
    @classmethod
    def from_crawler(cls, crawler):
        hooks = cls()
        hooks.settings = crawler.settings
        crawler.signals.connect(hooks.opened, worker_opened)
        crawler.signals.connect(hooks.finished, run_finished)
        crawler.signals.connect(hooks.finished_as_released, run_finished)
        return hooks

    def opened(self, worker):
        worker.closer.steps["own"] = self.step
        if warning := self.settings["WARNING"]:
            worker.membership.note("own", Verdict.DEGRADED, warning)

    async def step(self, ending):
        pass_through("step")
        if self.settings["BREAK_STEP"]:
            raise OSError("the disk is full")

    def finished(self, run):
        pass_through("signal")
        Path("run.json").write_text(json.dumps(run))

    def finished_as_released(self, dead):
        Path("dead").write_text(str(dead))
