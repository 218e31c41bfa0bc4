import numpy as np
import pytest

from evinsmos_jax import InputError, read_events
from evinsmos_jax.recordings.formats import text
from evinsmos_jax.recordings.sources import open_recording
from tests.recordings.writers import SIZE, assert_same, random_events, write_text

EVENTS = random_events(count=200)


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("t x y p\n", "{s:.6f} {x} {y} {p}\n"),
        ("# x and y are pixels\n# format: x y t p\n", "{x} {y} {s:.6f} {p} # note\n"),
        ("\ufeffx,y,polarity,timestamp\r\n", "{x},{y},{p},{s:.6f}\r\n"),
        ("\ufeff", "{s:.6f}, {x}, {y}, {p}\n\n"),
        ("32 24\n", "  {s:.6f}   {x}\t{y} {p} \r"),
        ("My recording\n\nTime (us);Y;X;On\n", "{us};{y};{x};{p};\n"),
        (",t_us,x,y,p,note\n", "7,{us},{x},{y},{p},hand\n"),
        ('"t","x","y","p"\n', '"{s:.6f}","{x}","{y}","{p}"\n'),
        ("", "{s:.18e} {x:.18e} {y:.18e} {p:.18e}\n"),
        ("", "{x},{y},{p},{s:.6f}\n"),
        ("", "{x} {y} {s:.6f} {p}\n"),
        ("t,row,col,p\n", "{s:.6f},{y},{x},{p}\n"),
        ("time_ms,x_pos,y_pos,polarity\n", "{ms:.3f},{x},{y},{p}\n"),
        ("timeStampUs;yCoord;xCoord;pol\n", "{us};{y};{x};{p}\n"),
        ("# columns are y x t p\n# timestamps in microseconds\n", "{y} {x} {us} {p}\n"),
        ("%geometry:32,24\n", "{x},{y},{p},{us}\n"),
    ],
)
def test_text_as_people_save_it(tmp_path, header, line):
    assert_same(read_events(write_text(tmp_path / "a.csv", EVENTS, line, header)), EVENTS)


def test_decimal_commas_and_words_for_polarity(tmp_path):
    (tmp_path / "a.csv").write_text("t;x;y;p\n0,000125;1;2;True\n0,000250;3;4;False")
    events = read_events(tmp_path / "a.csv")
    assert (events.t_us.tolist(), events.x.tolist(), events.p.tolist()) == ([125, 250], [1, 3], [True, False])


@pytest.mark.parametrize("seed", range(20))
def test_comments_and_padding_anywhere_change_nothing(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(text, "_BLOCK", int(rng.integers(200, 3000)))
    path = write_text(tmp_path / "a.txt", EVENTS)
    delimiter, end = rng.choice([" ", "  ", ",", ", ", ";", "\t"]), rng.choice(["\n", "\r\n"])
    extras = rng.choice(["", end, " ", f"{end}# 1 2 3 4", " # a, b"], 200, p=[0.96, 0.01, 0.01, 0.01, 0.01])
    lines = zip(path.read_text().splitlines(), extras, strict=True)
    path.write_bytes(end.join(line.replace(" ", delimiter) + extra for line, extra in lines).encode())
    assert_same(read_events(path), EVENTS)


def test_a_first_line_of_width_and_height_gives_the_size(tmp_path):
    assert open_recording(write_text(tmp_path / "a.txt", EVENTS, header="32 24\n")).size == SIZE


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("t x y p\n0.1 1 2 1\n\n0.2 1 2\n", "line 4 is '0.2 1 2'; give 4 numbers a line"),
        ("0.1,1,2,1\n0.2,,2,1\n", "line 2 is '0.2,,2,1'"),
        ("0.1 1 2 1\n0.2 one 2 1\n", "line 2 is '0.2 one 2 1'"),
        ("0.1,1,2,1\n#REF!,1,2,1\n", "line 2 is '#REF!,1,2,1'"),
        ("0.1 1 2 1 9\n", "line 1 is '0.1 1 2 1 9'"),
        ("y,x,time,sign\n1,2,0.1,1\n", "name four of them t, x, y and p"),
        ("t,time,x,y,p\n1,1,2,3,1\n", "'t' and 'time' could each be t"),
        ("t,u,v,p\n0.1,1,2,1\n", r"columns are named \['t', 'u', 'v', 'p'\]"),
        ("# zeit zeile spalte pol\n0.1 1 2 1\n", "name four of them"),
        ("a,b,c,d\n0.1,1,2,1\n", "name four of them"),
        ("t_10us,x,y,p\n1,1,2,1\n", "name four of them"),
        ("t x y p\n", "no event in its first 2 lines"),
        ("nan 1 2 1\n", "an event has time nan"),
        ("999999999 24\n0.1 1 2 1\n", "gives a size of 24x999999999"),
        ("1" * 5000, "a line is over 4096 characters"),
        ("0.1 1 2 1\n" + "1" * (3 << 20), "a line is over 4096 characters"),
    ],
    ids=range(16),
)
def test_bad_text_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "a.txt").write_text(content)
    with pytest.raises(InputError, match=message):
        read_events(tmp_path / "a.txt")


@pytest.mark.parametrize("seed", range(20))
def test_named_columns_are_read_in_any_order_and_unit(tmp_path, seed):
    rng = np.random.default_rng(seed)
    unit = rng.choice(["s", "ms", "us", "ns"])
    names = {
        f"{{{unit}}}": rng.choice([f"t_{unit}", f"Time ({unit})", f"timestamp [{unit}]"]),
        "{x}": rng.choice(["X", "col", "x_pos", "x (px)"]),
        "{y}": rng.choice(["y", "Row", "pos_y"]),
        "{p}": rng.choice(["p", "Polarity", "on"]),
    }
    order, delimiter = rng.permutation(list(names)), rng.choice([",", ";", "\t", " "])
    header = rng.choice(["", "# "]) + delimiter.join(names[field] for field in order) + "\n"
    assert_same(
        read_events(write_text(tmp_path / "a.csv", EVENTS, delimiter.join(order) + "\n", header)), EVENTS
    )
