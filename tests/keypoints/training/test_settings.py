import tomllib

import pytest
import tomli_w

from digitus import InputError
from digitus.cli.settings import OPTIONS
from digitus.keypoints.training.settings import Settings, merge, resolve


def test_every_setting_is_an_option():
    assert set(OPTIONS) - {"config"} == set(Settings.model_fields)


def test_options_go_over_a_file_which_goes_over_the_recipe():
    settings = resolve(merge({"recipe": "Baseline", "lr": 0.1, "batch-size": 8}, {"lr": "0.2", "minutes": 3}))
    assert (settings.model, settings.batch_size, settings.lr, settings.epochs) == ("resnet50", 8, 0.2, None)


def test_saved_settings_read_back_the_same_even_where_they_switch_off_part_of_a_recipe():
    settings = resolve(
        {"recipe": "baseline", "contrast": "none", "views": "0+cam 2", "crop": "0=1,2,30,40,cam 2=0:0:16:16"}
    )
    assert settings.crop == {"0": (1, 2, 30, 40), "cam 2": (0, 0, 16, 16)}
    assert (settings.contrast, settings.views) == (None, ("0", "cam 2"))
    assert resolve(tomllib.loads(tomli_w.dumps(settings.as_toml()))) == settings


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minutes": 1, "epochs": 1}, "Give one of them"),
        ({"minutes": 0}, "--minutes is 0"),
        ({"lr": "nan"}, "--lr is 'nan'"),
        ({"optimizer": "adamm"}, "--optimizer is 'adamm'.*'adamw'"),
        ({"learning_rate": 1}, "no setting 'learning_rate'"),
        ({"crop": "top=1:2"}, "camera=x:y:width:height"),
    ],
)
def test_a_bad_setting_is_named(options, message):
    with pytest.raises(InputError, match=message):
        resolve(options)
