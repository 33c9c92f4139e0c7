"""What a coil's product selects: its rules, its model and its nominal width."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from millsight.core.class_names import normalize_class_name
from millsight.streaming.messages import ModelReference


class ProductSetup(NamedTuple):
    name: str | None
    """As `line.toml` spells it. None for the line's own settings."""
    rules_id: str
    model: ModelReference | None = None
    """None for the line's model."""
    nominal_width_mm: float | None = None


@dataclass(frozen=True)
class ProductCatalog:
    """The settings of one version of `line.toml`, whose rules and models are in the store."""

    default: ProductSetup = ProductSetup(None, "")
    products: Mapping[str, ProductSetup] = field(default_factory=dict)
    """By normalised name."""

    @property
    def models(self) -> dict[str, ModelReference]:
        """The model of each product that has its own, by the product's normalised name."""
        return {key: setup.model for key, setup in self.products.items() if setup.model}

    def find_setup(self, product: str | None) -> ProductSetup | None:
        """Return the setup for a coil of `product`, or None if other products are listed."""
        if not (product and self.products):
            return self.default
        return self.products.get(normalize_class_name(product))
