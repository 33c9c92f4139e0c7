import pytest

from millsight.api.train_options import TrainOptions, parse_settings
from millsight.core.errors import ConfigError
from millsight.tabular.method import TabularSettings


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("minutes", 0),
        ("epochs", float("inf")),
        ("scale", float("nan")),
        ("false_alarms", 1.5),
        ("seed", -1),
    ],
)
def test_train_options_out_of_range_names_option_and_value(name, value):
    with pytest.raises(ConfigError, match=f"^{name} must .*, not {value}$"):
        TrainOptions(**{name: value})


def test_parse_settings_bad_value_names_it_and_lists_the_settings():
    with pytest.raises(ConfigError, match="setting folds: .*'many'.* There are: folds, repeats"):
        parse_settings(TabularSettings, {"folds": "many"})
