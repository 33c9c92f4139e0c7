"""Applying a coil's metadata and product to it, and giving it the results of its own model."""

from dataclasses import replace

from millsight.core.coil_metadata import ParsedMetadata
from millsight.core.coils import HoldCode
from millsight.core.line_records import AlarmKind
from millsight.core.reasons import ReasonCode
from millsight.streaming.alarms import AlarmRegistry
from millsight.streaming.checkpoint import OpenCoil
from millsight.streaming.messages import InspectionGap, WindowResult
from millsight.streaming.products import ProductCatalog


def apply_metadata(coil: OpenCoil, parsed: ParsedMetadata, catalog: ProductCatalog) -> None:
    """Add `parsed` to the metadata of `coil`, and select its product's entry of `catalog`."""
    previous_product = coil.metadata.get("product")
    coil.metadata = coil.metadata | parsed.metadata
    product = coil.metadata.get("product")
    if parsed.error:
        coil.holds[HoldCode.METADATA] = f"the coil's metadata is invalid: {parsed.error}"
    elif product or not catalog.products:  # The invalid metadata may have named a product.
        coil.holds.pop(HoldCode.METADATA, None)
    setup = catalog.find_setup(product)
    if setup and setup.name:
        coil.metadata["product"] = setup.name
    if coil.metadata.get("product") == previous_product:
        return  # A running coil keeps its rules, even if they have been edited.
    coil.holds.pop(HoldCode.UNLISTED_PRODUCT, None)
    if not setup:
        coil.holds[HoldCode.UNLISTED_PRODUCT] = f"line.toml does not list the product {product!r}"
        setup = catalog.default
    model_id = setup.model.id if setup.model else ""
    if model_id != coil.product_model_id and coil.model_ids != [model_id]:
        coil.other_model_rows = coil.row_count
    coil.rules_id, coil.product_model_id = setup.rules_id, model_id
    coil.nominal_width_mm = setup.nominal_width_mm


def update_metadata_alarm(alarms: AlarmRegistry, coil: OpenCoil) -> None:
    """Raise or clear the entry of `alarms` for the metadata of `coil`, which is the latest."""
    error = coil.holds.get(HoldCode.METADATA) or coil.holds.get(HoldCode.UNLISTED_PRODUCT)
    alarms.replace_alarm(AlarmKind.METADATA, "", error and f"coil {coil.name} is held: {error}")


def select_result(result: WindowResult, coil: OpenCoil) -> WindowResult:
    """Return `result` or its alternative, whichever is from the model of `coil`.

    If neither is, the rows count as not inspected.
    """
    for candidate in (result, *result.alternatives):
        if coil.product_model_id:
            is_expected_model = candidate.model_id in (coil.product_model_id, "")
        else:
            is_expected_model = not candidate.is_product_model
        if is_expected_model:
            return candidate
    gap = InspectionGap.from_code(AlarmKind.MODEL, ReasonCode.OTHER_MODEL, (0, result.row_count))
    return replace(result, gaps=[*result.gaps, gap])
