"""What another thread is executing."""

import sys
from types import FrameType


def frame_of(thread: int) -> FrameType | None:
    return sys._current_frames().get(thread)
