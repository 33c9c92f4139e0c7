"""Grading rules that the user gives in place of a stored coil's own."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from millsight.core.class_names import normalize_class_name
from millsight.core.config_files import parse_config, read_toml
from millsight.core.grading_rules import GradingRules
from millsight.streaming.config import LineConfig

RulesInput = str | Path | Mapping[str, Any] | None
"""A TOML file or its content: a `[grading]` table, that table's keys, or a `line.toml`."""


def read_rules_by_product(rules: RulesInput) -> dict[str, GradingRules]:
    """Parse `rules`, by normalised product name. Those for no product have an empty name."""
    if rules is None:
        return {}
    origin = rules if isinstance(rules, str | Path) else "the rules"
    content = read_toml(rules) if isinstance(rules, str | Path) else dict(rules)
    if "product" not in content:
        return {"": parse_config(GradingRules, content.get("grading", content), origin)}
    config = parse_config(LineConfig, content, origin)
    return {"": config.grading} | {
        normalize_class_name(product.name): product.grading or config.grading
        for product in config.product
    }


def select_product_rules(
    rules_by_product: Mapping[str, GradingRules], product: str | None
) -> GradingRules | None:
    """Return the entry of `rules_by_product` for a coil of `product`.

    Return None if it is empty or lists only other products, so that the coil keeps its own rules.
    """
    lists_products = len(rules_by_product) > 1
    return rules_by_product.get(normalize_class_name(product) if product and lists_products else "")
