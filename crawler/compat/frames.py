"""What another thread is executing."""

import sys
from types import FrameType


def frame_of(thread: int) -> FrameType | None:
    return vars(sys)["_current_frames"]().get(thread)  # type: ignore[no-any-return]
