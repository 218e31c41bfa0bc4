"""Follows the time of a live camera's events, without being misled by a wrong timestamp."""

import numpy as np

from evinsmos_jax.errors import InputError
from evinsmos_jax.events.stream import Events
from evinsmos_jax.recordings.windows import MAX_DISORDER_US, MAX_SILENCE_US

_JUMP_US = 100_000  # Events after a longer gap wait for more input to show that time has really moved on.
_LONG_JUMP_US = 10_000_000
_MANY = 16  # So many events that agree are no stray timestamps.
_PACKETS_FOR_RESET = 3


class EventClock:
    """Sorts each packet into events to use now, events to wait on, and events to drop."""

    def __init__(self) -> None:
        self.latest_us: int | None = None
        """The time of the latest event that is believed."""
        self.dropped = 0
        self._doubtful = Events.concatenate([])
        self._packets_behind = 0

    def add(self, packet: Events) -> list[Events]:
        """The events that are now believed, of this packet and of the one before."""
        middle_us = int(packet.t_us[(len(packet) - 1) // 2])
        if self.latest_us is None:
            packet = self._start(packet)
        self._check_no_reset(packet, middle_us)
        assert self.latest_us is not None
        stale = int(np.searchsorted(packet.t_us, self.latest_us - MAX_DISORDER_US))
        self.dropped += stale
        if stale == len(packet):
            return []
        return [self.confirm(middle_us, final=True), self._up_to_jump(packet[stale:])]

    def confirm(self, t_us: int, final: bool = False) -> Events:
        """The waiting events that other input at this time bears out. If `final`, the rest are dropped."""
        count = int(np.searchsorted(self._doubtful.t_us, min(t_us + _JUMP_US, np.iinfo(np.int64).max)))
        believed, self._doubtful = self._doubtful[:count], self._doubtful[count:]
        if final:
            self.dropped += len(self._doubtful)
            self._doubtful = self._doubtful[:0]
        return self._believe(believed)

    def flush(self) -> Events:
        """The waiting events, for when no more input will come to bear them out. Lone ones are dropped."""
        if self.latest_us is None or not len(self._doubtful):
            return self._doubtful
        times = self._doubtful.t_us
        vouched_us = int(times[-_MANY]) if len(times) >= _MANY else self.latest_us
        return self.confirm(min(vouched_us, self.latest_us + MAX_SILENCE_US) + _LONG_JUMP_US, final=True)

    def _start(self, packet: Events) -> Events:
        """The first packet, less any events that lie long before its middle."""
        gaps = np.flatnonzero(np.diff(packet.t_us[: (len(packet) + 1) // 2].astype(float)) > _LONG_JUMP_US)
        strays = int(gaps[-1]) + 1 if len(gaps) else 0
        self.dropped += strays
        self.latest_us = int(packet.t_us[strays])
        return packet[strays:]

    def _check_no_reset(self, packet: Events, middle_us: int) -> None:
        assert self.latest_us is not None
        is_behind = packet.t_us[-1] < self.latest_us - MAX_DISORDER_US
        self._packets_behind = self._packets_behind + 1 if is_behind else 0
        far_ahead = self._doubtful.between(self.latest_us + MAX_SILENCE_US, np.iinfo(np.int64).max)
        has_leapt = len(far_ahead) and middle_us + _JUMP_US > far_ahead.t_us[0]
        if has_leapt or self._packets_behind >= _PACKETS_FOR_RESET:
            raise InputError(
                f"event time jumps from {self.latest_us} to {middle_us} us and stays there, as after a clock "
                "reset; open a new stream"
            )

    def _up_to_jump(self, packet: Events) -> Events:
        assert self.latest_us is not None
        count = len(packet)
        if int(packet.t_us[-1]) - self.latest_us > _JUMP_US:
            times = np.maximum(packet.t_us, self.latest_us)
            jumps = np.flatnonzero(np.diff(times, prepend=self.latest_us) > _JUMP_US)
            count = int(jumps[0]) if len(jumps) else count
        self._doubtful = packet[count:]
        return self._believe(packet[:count])

    def _believe(self, events: Events) -> Events:
        if len(events) and self.latest_us is not None:
            self.latest_us = max(self.latest_us, int(events.t_us[-1]))
        return events
