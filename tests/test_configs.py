from pathlib import Path

import pytest

from configs.ablation import ROWS
from evinsmos_jax import cli
from evinsmos_jax.presets import PRESETS, flatten
from evinsmos_jax.training.config_checks import check_config
from evinsmos_jax.training.configuration import load_config

ROOT = Path(__file__).parents[1]
CONFIGS = ROOT / "configs"
FILES = sorted(path.name for path in CONFIGS.glob("[a-z]*.py"))


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    """The one line that `evinsmos train` prints, having made no file."""
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")

    def run(*options):
        with pytest.raises(SystemExit, match=r"^1$"):
            cli.main(["train", *options])
        (line,) = capsys.readouterr().err.splitlines()
        assert not any(Path().iterdir())
        return line.removeprefix("error: ")

    return run


@pytest.mark.parametrize(
    "name", [*FILES, *(f"ablation.py:{row}" for row in ROWS), "evimo.py:dcn", "inputs.py:events"]
)
def test_every_config_loads_and_passes_the_check(name):
    config = load_config(f"{CONFIGS}/{name}")
    check_config(config)
    assert ROWS.get(name.removeprefix("ablation.py:"), {}).items() <= flatten(config).items()


def test_the_manual_lists_every_key():
    manual = (ROOT / "docs/training.md").read_text()
    assert [key for key in flatten(PRESETS["paper"]()) if f"`{key}`" not in manual] == []


def test_overrides_take_their_keys_types():
    changes = (
        "seed=3",
        "train.learning_rate=1",
        "data.flips=false",
        "data.crop=64,80",
        "data.scale=[1,2]",
        "data.eval_dir=007=a b",
    )
    found = flatten(load_config("paper", [f"--config.{change}" for change in changes]))
    plain = flatten(PRESETS["paper"]())
    assert {key: value for key, value in found.items() if value != plain[key]} == {
        "seed": 3,
        "train.learning_rate": 1.0,
        "data.flips": False,
        "data.crop": (64, 80),
        "data.scale": (1, 2),
        "data.eval_dir": "007=a b",
    }


@pytest.mark.parametrize(
    ("source", "queries", "objects"),
    [("fast", 4, 4), ("fast", 32, 32), (f"{CONFIGS}/ekubric.py", 50, 24), (f"{CONFIGS}/ekubric.py", 20, 20)],
    ids=range(4),
)
def test_the_most_objects_follow_the_queries(source, queries, objects):
    assert load_config(source, [f"--config.model.queries={queries}"]).data.max_objects == objects


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--config.train.step=5", "the config has no key 'train.step'; did you mean --config.train.steps?"),
        ("--config.train.steps 5", "cannot read the option '--config.train.steps'; write --config.KEY=VALUE"),
        ("--steps=5", "cannot read the option '--steps=5'"),
        ("--config.train.steps=1.5", "--config.train.steps is '1.5'; give a value like 3000"),
        ("--config.train.steps=0", "train.steps is 0; give at least 1"),
        ("--config.train.learning_rate=nan", "--config.train.learning_rate is 'nan'"),
        ("--config.train.learning_rate=-1", "train.learning_rate is -1.0; give at least 0"),
        ("--config.train.warmup_fraction=1", "train.warmup_fraction is 1.0; give less than 1"),
        ("--config.train.accumulate=3", "train.batch_size is 8; give a multiple of 3"),
        ("--config.train.precision=half", "precision is 'half'; choose from auto, float32, bfloat16"),
        ("--config.train.remat=True", "train.remat is for the paper's architecture"),
        ("--config.seed=4294967296", "seed is 4294967296; give less than 2147483648"),
        ("--config.data.crop=96x128", "--config.data.crop is '96x128'; give a value like (96, 128)"),
        ("--config.data.crop=8,8", "data.crop is (8, 8); give (height, width), each from 32 to 4096"),
        ("--config.data.max_objects=20", "data.max_objects is 20, more than model.queries = 16"),
        ("--config.data.scenes=busy", "the kind of built-in scenes is 'busy'; choose from simple, wide"),
        (
            "--config.data.min_clip_pixels=some",
            "--config.data.min_clip_pixels is 'some'; give a value like 0",
        ),
        ("--config.data.min_frame_pixels=-1", "data.min_frame_pixels is -1; give at least 0"),
        ("--config.data.benchmark=kitti", "data.benchmark is 'kitti'; choose from evimo, ekubric"),
        ("--config.model.width=100", "model.width is 100; give a multiple of 32"),
        ("--config.loss.flow=raft", "loss.flow is 'raft'; choose from auto, supervised"),
        ("--config=paper --config.model.attention_heads=1,3,4", "model.attention_heads is (1, 3, 4); give"),
        ("--config=big", "--config is 'big'; give a .py file that exists, or one of fast, paper, small, dcn"),
        ("--config={}/ablation.py:all", "the ablation row is 'all'; choose from complete, cma_ffe"),
        ("--config={}/__init__.py", "__init__.py has no get_config()"),
        ("--config={}/fast.py:big", "fast.py has no variants such as 'big'"),
    ],
)
def test_a_bad_option_gets_one_line(refusal, options, message):
    assert message in refusal(*(option.format(CONFIGS) for option in options.split()))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("c.train.stepz = 1; return c", "has the unknown key 'train.stepz'"),
        ("pass", "gave NoneType; return a preset"),
    ],
)
def test_a_bad_config_file_gets_one_line(refusal, tmp_path, body, message):
    (tmp_path / "mine.py").write_text(
        f"from evinsmos_jax import presets\ndef get_config():\n c = presets.fast(); {body}"
    )
    assert message in refusal(f"--config={tmp_path / 'mine.py'}")


@pytest.mark.parametrize(
    ("option", "command"),
    [
        (
            f"--config={CONFIGS}/evimo.py",
            "python -m data_prep.evimo --download --raw=raw/evimo --out=datasets/evimo",
        ),
        (
            f"--config={CONFIGS}/ablation.py:signed_grid",
            "python -m data_prep.ekubric --raw=raw/ekubric --out=datasets/ekubric --bins=10",
        ),
        ("--config.data.dir=my data", "evinsmos prepare SOURCE --out='my data'"),
    ],
    ids=["evimo", "bins", "own"],
)
def test_a_missing_dataset_gives_the_command_that_prepares_it(refusal, option, command):
    assert refusal(option).endswith(f"; prepare it with: {command}")
