import os
from pathlib import Path

from tests.projects.noting_walk import Walk


class Crashing(Walk):
    name = "walk"

    def closed(self, reason):
        super().closed(reason)
        if len(Path("closes").read_text().splitlines()) == 1:
            os._exit(9)
