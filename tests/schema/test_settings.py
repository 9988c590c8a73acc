"""Where settings come from, and what is said of bad ones."""

import os
from pathlib import Path

import pytest

from ogive.schema.settings import ScaleSettings, Settings, load_settings


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OGIVE_")]:
        monkeypatch.delenv(name)


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    file = tmp_path / "ogive.toml"
    file.write_text('port = 1\nhost = "file"\ngroup = "file"\n[defaults]\nmax_items = 5\nmax_se = 0.3\n')
    variables = {"CONFIG": str(file), "PORT": "2", "HOST": "variable", "DEFAULTS__MAX_ITEMS": "9"}
    for name, value in variables.items():
        monkeypatch.setenv(f"OGIVE_{name}", value)
    settings = load_settings(port=3, host=None)
    assert (settings.port, settings.host, settings.group, settings.partitions) == (3, "variable", "file", 8)
    assert (settings.defaults.max_items, settings.defaults.max_se) == (9, 0.3)


def test_a_scale_overrides_only_what_it_names():
    settings = load_settings(
        bank="all.csv",
        defaults={"max_items": 20, "selector": "kl"},
        scales={"Maths": {"selector": "fisher", "bank": "maths.csv"}},
    )
    maths, other = settings.of_scale("Maths"), settings.of_scale("other")
    assert (maths.max_items, maths.selector, maths.bank) == (20, "fisher", Path("maths.csv"))
    assert (other.max_items, other.selector, other.bank) == (20, "kl", Path("all.csv"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prot = 1", "`prot`: no such setting"),
        ("port = 70000", "`port`: .* 65535"),
        ("port = ", "not valid TOML.*line 1"),
        ("[scales.a]\nselector = 'best'", "`scales.a.selector`: .*'fisher'"),
        ("[defaults]\nexposure_cap = 20", "`defaults.exposure_cap`: .*less than 1"),
        ("[defaults]\ndiversity = inf", "`defaults.diversity`: .*finite"),
        ("[defaults]\nskill_shares = {a = inf}", "`defaults.skill_shares.a`: .*finite"),
        ("[defaults]\ncut = nan", "`defaults.cut`: .*finite"),
        ("[defaults]\nstrata = 3", "`defaults.strata` needs `max_items`"),
        ("[defaults]\nmin_items = 9\n[scales.a]\nmax_items = 5", "`scales.a.min_items` is above"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, text, message):
    (tmp_path / "ogive.toml").write_text(text + "\n")
    with pytest.raises(ValueError, match=message):
        load_settings(config=tmp_path / "ogive.toml")


def test_the_reference_lists_every_setting():
    reference = (Path(__file__).parents[2] / "docs" / "reference.md").read_text("utf-8")
    names = [*Settings.model_fields, *ScaleSettings.model_fields]
    assert [name for name in names if f"`{name}`" not in reference] == []
