from typing import NamedTuple

from vmtop.model.frame import Frame
from vmtop.model.history import History


class Moment(NamedTuple):
    """All that a screen is drawn from."""

    time_us: int  # Its place on the tape; 0 for the preview, which is not recorded.
    frame: Frame
    history: History
