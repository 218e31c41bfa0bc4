"""Prophesee RAW as a running camera writes it."""

import numpy as np
import pytest

from evinsmos_jax import Events, InputError, read_events
from evinsmos_jax.recordings.formats import evt
from evinsmos_jax.recordings.sources import open_recording
from tests.recordings import writers
from tests.recordings.writers import assert_same, random_events, write_raw

HEADER = "% format EVT3;height=40;width=64\n"


def word_by_word(words):
    """The events of EVT3 words on a 64x40 sensor, by the format's description and OpenEB's rules."""
    found, high, low, row, column, on = [], None, 0, None, 0, 0
    for kind, value in (divmod(word, 0x1000) for word in words):
        if kind == 8:
            previous = value if high is None else high
            new = previous - previous % 0x1000 + value + 0x1000 * (previous % 0x1000 - value >= 2048)
            high, low = new, low * (new == high)
        elif high is None:
            continue
        elif kind == 6:
            low = value
        elif kind == 0:
            row = value % 0x800
        elif kind == 2:
            found.append((value % 0x800, row, high * 0x1000 + low, value // 0x800))
        elif kind == 3:
            on, column = divmod(value, 0x800)
        elif kind in (4, 5):
            width = 12 if kind == 4 else 8
            found += [(column + i, row, high * 0x1000 + low, on) for i in range(width) if value >> i & 1]
            column += width
    return Events(*zip(*(e for e in found if e[1] is not None and e[1] < 40 and e[0] < 64), strict=True))


@pytest.mark.parametrize("seed", range(20))
def test_any_mix_of_evt3_words_in_any_blocks_decodes_as_word_by_word(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(evt, "BLOCK_WORDS", int(rng.choice([7, 50, 1000])))
    kinds = rng.choice([0, 2, 3, 4, 5, 6, 8, 7, 10, 14, 15], 1500)
    values = rng.integers(0x1000, size=len(kinds))
    is_address = kinds <= 3
    values[is_address] = values[is_address] & 0x800 | rng.integers(45, size=is_address.sum())
    steps = rng.choice([0, 1, 2, 90], (kinds == 8).sum())  # Repeats, lost words and overflows.
    values[kinds == 8] = (rng.integers(0x1000) + np.cumsum(steps)) % 0x1000
    words = (kinds << 12 | values).astype("<u2")
    assert_same(read_events(write_raw(tmp_path / "a.raw", HEADER, words)), word_by_word(words.tolist()))


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize(("write", "bits"), [(writers.write_evt2, 28), (writers.write_evt3, 12)])
def test_one_bad_time_high_moves_no_other_event(tmp_path, monkeypatch, write, bits, seed):
    rng, tick_us = np.random.default_rng(seed), 64 if bits == 28 else 4096
    monkeypatch.setattr(evt, "BLOCK_WORDS", int(rng.choice([5, 64, 1000])))
    ticks = rng.choice([5, 2**bits - 30]) + np.arange(60)
    events = Events(ticks % 32, ticks % 24, tick_us * ticks + 9, ticks % 2)
    header, _, body = write(tmp_path / "a.raw", events).read_bytes().partition(b"% end\n")
    words = np.frombuffer(body, f"<u{(bits + 4) // 8}").copy()
    bad = rng.choice(np.flatnonzero(words >> bits == 8)[2:-2])
    words[bad] ^= 1 << int(rng.integers(3, bits))
    assert_same(read_events(write_raw(tmp_path / "a.raw", header.decode(), words)), events)


def test_evt2_begun_mid_stream_starts_at_its_first_time_high(tmp_path):
    events = random_events(start_us=600_000_000)
    header, _, body = writers.write_evt2(tmp_path / "a.raw", events).read_bytes().partition(b"% end\n")
    words = np.insert(np.frombuffer(body, "<u4"), 0, [1 << 28 | 7 << 11 | 5] * 3)
    path = write_raw(tmp_path / "a.raw", header.decode(), words)
    assert_same(read_events(path), events)
    assert len(list(open_recording(path).frames())) == 4


def test_a_clock_reset_in_evt3_is_refused(tmp_path):
    words = np.array([w for high in (1000, 1001, 1002, 3, 4, 5) for w in (0x8000 | high, 1, 0x2001)], "<u2")
    with pytest.raises(InputError, match=r"jumps back soon after 4\.104192 s, a clock reset"):
        read_events(write_raw(tmp_path / "a.raw", HEADER, words))


@pytest.mark.parametrize(
    ("write", "header", "size"),
    [
        (writers.write_evt2, "% system_ID 21\n", (480, 640)),
        (writers.write_evt3, "% system_ID 48\n", (720, 1280)),
        (writers.write_evt3, "% system_ID 39\n% evt 3.0\n", (720, 1280)),
    ],
)
def test_an_old_header_gives_encoding_and_size_by_its_system_id(tmp_path, write, header, size):
    path = write(tmp_path / "a.raw", random_events(), header)
    assert open_recording(path).size == size
    assert_same(read_events(path), random_events())
