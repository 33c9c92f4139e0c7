import pytest

from millsight.core.coil_metadata import parse_coil_metadata
from millsight.core.coils import HoldCode
from millsight.streaming.checkpoint import OpenCoil
from millsight.streaming.products import ProductCatalog, ProductSetup
from millsight.streaming.tracking.coil_products import apply_metadata


@pytest.mark.parametrize(
    ("addition", "is_held"), [('{"heat": "H"}', True), ('{"product": "exposed"}', False)]
)
def test_apply_metadata_lifts_the_hold_only_once_the_product_is_known(addition, is_held):
    catalog = ProductCatalog(products={"exposed": ProductSetup("exposed", "strict")})
    coil = OpenCoil(name="A", sort_key="")
    for text in ('{"product": "exposed",', addition):
        apply_metadata(coil, parse_coil_metadata(text), catalog)
    assert (HoldCode.METADATA in coil.holds) == is_held
