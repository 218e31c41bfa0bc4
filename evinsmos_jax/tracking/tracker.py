"""Joins sightings into tracks, and adds up the evidence that each track is an object."""

import dataclasses
import itertools

import numpy as np
from jaxtyping import Float

from evinsmos_jax.assignment import solve
from evinsmos_jax.tracking.sightings import Sighting, joined

MAX_GAP = 12
"""An object keeps its identity if it is missed in at most this many looks in a row."""
ENOUGH = 2.5
"""An object is reported once its log-odds above the threshold's add up to this."""

_MOST_EVIDENCE, _WORST_LOOK = 6.0, -0.75
_SURE = 2.0  # Log-odds above the threshold's at which the network's word that a piece stands alone holds.
_CERTAIN = 3.0  # The same, at which it holds however long the seam is.
_REACH = 0.15  # Of the frame's longer side: how far outside its expected place an object may turn up.
_NEAR_CELLS = 4  # The same for a sighting that is not likely in its own right.
_NO_MATCH = 4.0  # The cost of starting a new track.
_SEAM, _LONG_SEAM = 0.3, 0.7  # As shares of the smaller piece's width.
_SLACK = 2  # Pixels in a span by which the velocities of one body may differ, however slow it is.
_WEAKEST_BOND, _MERGING_BOND = -3, 2


@dataclasses.dataclass(eq=False)
class Track:
    seen: Sighting
    """The last time that the object was seen whole."""
    velocity: Float[np.ndarray, " 2"] | None
    """Cells a microsecond."""
    evidence: float = 0.0
    is_object: bool = False
    """Whether the evidence has reached `ENOUGH`, and has not run out since."""
    looks: int = 0
    confirmed_at: int = -1
    """The last of its `looks` after which it was an object."""
    missed: int = 0
    merged_into: "Track | None" = None
    id: int = 0
    """Given when it is first reported."""

    @property
    def survivor(self) -> "Track":
        return self if self.merged_into is None else self.merged_into.survivor

    def shift(self, t_us: int) -> Float[np.ndarray, " 2"]:
        return np.zeros(2) if self.velocity is None else self.velocity * (t_us - self.seen.t_us)

    def overlap(self, new: Sighting) -> int:
        """The cells that `new` shares with the object where it is expected."""
        return self.seen.overlap(new, self.shift(new.t_us))

    def cost(self, new: Sighting, reach: float) -> float:
        old, shared = self.seen, self.overlap(new)
        distance = np.linalg.norm(old.centre + self.shift(new.t_us) - new.centre)
        if self.missed:  # Out of sight, it may have stopped or turned back.
            distance = min(distance, 0.5 * reach + 0.5 * np.linalg.norm(old.centre - new.centre))
        distance /= reach + np.sqrt(max(old.area, new.area)) / 2
        if distance > 1 and not shared:
            return _NO_MATCH
        apart = 1 - shared / np.sqrt(old.area * new.area)
        resized = 1 - min(old.area, new.area) / max(old.area, new.area)
        recoloured = min(np.abs(old.colour - new.colour).mean() / 32, 1)
        return min(float(distance + apart + resized + recoloured), _NO_MATCH)

    def move_to(self, new: Sighting) -> None:
        self.missed = 0
        if new.flow is not None:
            self.seen, self.velocity = new, self._velocity(new, new.flow)
            return
        is_hidden = new.area < 0.95 * self.seen.area and self.overlap(new) > 0.9 * new.area
        if self.velocity is not None and is_hidden:
            return  # It is passing behind something, and what is left in view would give a wrong speed.
        measured = (new.centre - self.seen.centre) / max(new.t_us - self.seen.t_us, 1)
        trust = 0.7 * (min(new.area, self.seen.area) / max(new.area, self.seen.area)) ** 2
        self.velocity = (
            measured if self.velocity is None else self.velocity + trust * (measured - self.velocity)
        )
        self.seen = new

    def _velocity(self, new: Sighting, flow: Float[np.ndarray, " 2"]) -> Float[np.ndarray, " 2"]:
        """The network's flow, but for a small, fast object, whose speed it underrates."""
        travel, elapsed_us = new.centre - self.seen.centre, max(new.t_us - self.seen.t_us, 1)
        likeness = min(new.area, self.seen.area) / max(new.area, self.seen.area)
        is_fast = np.linalg.norm(travel) > 0.3 * np.sqrt(new.area) and travel @ flow > 0
        return travel / elapsed_us if is_fast and likeness > 0.5 else flow

    def weigh(self, margin: float) -> None:
        self.evidence = float(np.clip(self.evidence + margin, 0, _MOST_EVIDENCE))
        self.is_object = self.evidence >= ENOUGH or (self.is_object and self.evidence > 0)
        self.looks += 1
        if self.is_object:
            self.confirmed_at = self.looks


class Tracker:
    """Follows the sightings of one recording, whose looks it is given in order."""

    def __init__(self, size: tuple[int, int], threshold_odds: float) -> None:
        self._reach, self._threshold = _REACH * max(size), threshold_odds
        self._tracks: list[Track] = []
        self._bonds: dict[tuple[Track, Track], int] = {}
        """For two tracks, older first: the looks in which they were one body, less those in which not."""

    def follow(self, sightings: list[Sighting], weight: float) -> dict[Track, Sighting]:
        """Each track that is seen in this look, with all of its pieces as one sighting."""
        pieces = {track: [sighting] for track, sighting in self._pairs(sightings)}
        matched = {parts[0] for parts in pieces.values()}
        for sighting in (each for each in sightings if each not in matched):
            if host := self._host(sighting, pieces):
                pieces[host].append(sighting)
            elif sighting.odds > self._threshold - 1:
                self._tracks.append(Track(sighting, sighting.flow))
                pieces[self._tracks[-1]] = [sighting]
        self._merge_bonded(pieces)
        found = {track: joined(parts) for track, parts in pieces.items()}
        for track in self._tracks:
            if track not in found:
                track.missed += 1
            elif track.seen is not pieces[track][0] or len(pieces[track]) > 1:
                track.move_to(found[track])
            margin = found[track].odds - self._threshold if track in found else _WORST_LOOK
            track.weigh(weight * max(margin, _WORST_LOOK))
        self._tracks = [t for t in self._tracks if t.missed <= (MAX_GAP if t.confirmed_at > 0 else 2)]
        alive = set(self._tracks)
        self._bonds = {pair: bond for pair, bond in self._bonds.items() if alive.issuperset(pair)}
        return found

    def _pairs(self, sightings: list[Sighting]) -> list[tuple[Track, Sighting]]:
        """One sighting for each track. Objects choose first, before doubtful tracks."""
        pairs: list[tuple[Track, Sighting]] = []
        for is_known in (True, False):
            tracks = [track for track in self._tracks if (track.confirmed_at > 0) == is_known]
            free = [each for each in sightings if all(each is not taken for _, taken in pairs)]
            if tracks and free:
                costs = np.array([[self._cost(track, new) for new in free] for track in tracks])
                chosen = zip(*_assign(costs), strict=True)
                pairs += [(tracks[r], free[c]) for r, c in chosen if costs[r, c] < _NO_MATCH]
        return pairs

    def _cost(self, track: Track, new: Sighting) -> float:
        is_likely = new.odds > self._threshold + 1
        return track.cost(new, self._reach / new.stride if is_likely else _NEAR_CELLS)

    def _host(self, piece: Sighting, pieces: dict[Track, list[Sighting]]) -> Track | None:
        """The track that a left-over piece is one body with, or in whose place it is a weak part."""
        for track, parts in pieces.items():
            is_within = piece.odds < self._threshold + _SURE and track.overlap(piece) > 0.5 * piece.area
            if is_within or any(self._is_one_body(part, piece) for part in parts):
                return track
        return None

    def _is_one_body(self, a: Sighting, b: Sighting) -> bool:
        """Whether two pieces meet along a seam and move alike. It takes a longer seam if both are sure."""
        if a.flow is None or b.flow is None:
            return False
        margin = min(a.odds, b.odds) - self._threshold
        if margin >= _CERTAIN:
            return False
        if a.seam(b) < (_LONG_SEAM if margin > _SURE else _SEAM) * np.sqrt(min(a.area, b.area)):
            return False
        return margin < 0 or _move_alike(a, a.flow, b.flow)

    def _merge_bonded(self, pieces: dict[Track, list[Sighting]]) -> None:
        """Makes one track of two that have been one body more often than not."""
        for older, newer in itertools.combinations(self._tracks, 2):
            if older.merged_into or newer.merged_into or not (older in pieces or newer in pieces):
                continue
            if older in pieces and newer in pieces:
                vote = 1 if self._is_one_body(pieces[older][0], pieces[newer][0]) else -1
            else:
                found, lost = (older, newer) if older in pieces else (newer, older)
                vote = int(self._has_absorbed(pieces[found][0], lost))
            bond = self._bonds[older, newer] = max(self._bonds.get((older, newer), 0) + vote, _WEAKEST_BOND)
            if bond >= _MERGING_BOND:
                kept, gone = (newer, older) if newer.confirmed_at > 0 > older.confirmed_at else (older, newer)
                gone.merged_into, kept.id = kept, kept.id or gone.id
                kept.evidence, kept.is_object = (
                    max(kept.evidence, gone.evidence),
                    kept.is_object or gone.is_object,
                )
                pieces[kept] = pieces.pop(kept, []) + pieces.pop(gone, [])
        self._tracks = [track for track in self._tracks if not track.merged_into]

    def _has_absorbed(self, sighting: Sighting, lost: Track) -> bool:
        """Whether a sighting covers the place of a track that is not seen, and moves as that did."""
        if sighting.flow is None or lost.velocity is None or lost.overlap(sighting) < 0.6 * lost.seen.area:
            return False
        return _move_alike(sighting, sighting.flow, lost.velocity)


def _assign(costs: Float[np.ndarray, "T S"]) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of the cheapest one-to-one pairing."""
    if len(costs) > costs.shape[1]:
        return _assign(costs.T)[::-1]
    return np.arange(len(costs)), solve(costs[None], np.ones((1, len(costs)), bool))[0]


def _move_alike(sighting: Sighting, a: Float[np.ndarray, " 2"], b: Float[np.ndarray, " 2"]) -> bool:
    """Whether two velocities differ by less than half the faster one, plus some slack."""
    slack = _SLACK / sighting.stride / sighting.span_us
    return bool(np.linalg.norm(a - b) < 0.5 * max(np.linalg.norm(a), np.linalg.norm(b)) + slack)
