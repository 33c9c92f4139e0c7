"""Loading the products of `line.toml`, and noticing edits to it while the line runs."""

import time
from pathlib import Path

from millsight.core.class_names import normalize_class_name
from millsight.core.errors import ConfigError, MillsightError
from millsight.core.records import UNKNOWN_LABEL
from millsight.runtime.bundle import Bundle
from millsight.store.coils import save_rules
from millsight.store.database import Store
from millsight.store.models import register_model
from millsight.streaming.config import LineConfig, read_line_config
from millsight.streaming.messages import ModelReference
from millsight.streaming.products import ProductCatalog, ProductSetup
from millsight.streaming.workers.window_inference import get_line_preprocessing

_RELOADABLE_KEYS = {"grading", "product"}
_POLL_INTERVAL_SECONDS = 0.1


def load_catalog(store: Store, config: LineConfig, line_bundle: Bundle) -> ProductCatalog:
    """Validate the products and rules of `config`, and record them in `store`.

    `line_bundle` is the model of the coils whose product has none.
    """
    bundles = _open_product_bundles(config)
    all_bundles = [line_bundle, *bundles.values()]
    config.grading.validate_classes(name for b in all_bundles for name in _list_classes(b))
    products = {}
    with store.write() as connection:
        default = ProductSetup(None, save_rules(connection, config.grading))
        for product in config.product:
            bundle, rules = bundles.get(product.name), product.grading or config.grading
            # A rule that the product inherits may name a class of another product's model.
            known_classes = [*_list_classes(bundle or line_bundle), *config.grading.class_names]
            try:
                rules.validate_classes(known_classes)
            except ConfigError as error:
                raise ConfigError(f"product {product.name!r}: {error}") from error
            if bundle:
                register_model(connection, bundle)
            products[normalize_class_name(product.name)] = ProductSetup(
                name=product.name,
                rules_id=save_rules(connection, rules),
                model=ModelReference(bundle.id, str(bundle.directory.resolve()))
                if bundle
                else None,
                nominal_width_mm=product.nominal_width_mm,
            )
    return ProductCatalog(default, products)


def _open_product_bundles(config: LineConfig) -> dict[str, Bundle]:
    bundles_by_path: dict[str, Bundle] = {}
    for product in config.product:
        if product.model and product.model not in bundles_by_path:
            try:
                bundles_by_path[product.model] = Bundle.open(product.model)
                get_line_preprocessing(bundles_by_path[product.model])
            except MillsightError as error:
                raise ConfigError(f"product {product.name!r}: {error}") from error
    return {
        product.name: bundles_by_path[product.model] for product in config.product if product.model
    }


def _list_classes(bundle: Bundle) -> list[str]:
    return [*(entry.name for entry in bundle.manifest.classes), UNKNOWN_LABEL]


class ConfigWatcher:
    def __init__(self, path: Path, file_config: LineConfig) -> None:
        """Watch the file at `path`, which held `file_config` when the line started."""
        self._path, self._had_keys = path, bool(file_config.model_fields_set)
        self._fixed_values = file_config.model_dump(exclude=_RELOADABLE_KEYS)
        # The file may have changed since it was read, so its first version counts as an edit.
        self._handled_signature: tuple[int, ...] | None = None
        self._last_signature = self._read_signature()
        self._next_poll_time = 0.0

    def poll_edit(self) -> LineConfig | None:
        """Return the file's settings, once after each edit.

        Raises:
            ConfigError: If they are invalid, or differ in a key that needs a restart.
        """
        if time.monotonic() < self._next_poll_time:
            return None
        self._next_poll_time = time.monotonic() + _POLL_INTERVAL_SECONDS
        previous, self._last_signature = self._last_signature, self._read_signature()
        # Read once a second poll agrees, since the editor may not have finished.
        if self._last_signature != previous or previous == self._handled_signature:
            return None
        self._handled_signature = previous
        config = read_line_config(self._path)
        if not config.model_fields_set and self._had_keys:
            raise ConfigError(f"{self._path} is empty")
        values = config.model_dump(exclude=_RELOADABLE_KEYS)
        if keys := [key for key, value in values.items() if value != self._fixed_values[key]]:
            raise ConfigError(f"{self._path}: a change of {', '.join(keys)} needs a restart")
        return config

    def _read_signature(self) -> tuple[int, ...]:
        try:
            status = self._path.stat()
        except OSError:
            return ()
        return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
