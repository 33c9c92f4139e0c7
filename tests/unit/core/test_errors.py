import pytest

from millsight.core.errors import MissingDependencyError, require_packages


def test_require_packages_names_only_the_missing_ones_and_the_extra():
    expected = r'MQTT needs no_such_package\. .*pip install "\.\[plant\]"'
    with pytest.raises(MissingDependencyError, match=expected):
        require_packages("numpy", "no_such_package", extra="plant", feature="MQTT")
