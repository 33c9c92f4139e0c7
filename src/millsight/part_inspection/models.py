"""The model of each view, and following the store's promotions."""

import logging
from pathlib import Path

from millsight.core.errors import ConfigError, MillsightError
from millsight.part_inspection.config import PartsConfig, ViewConfig
from millsight.part_inspection.views import ViewInspector
from millsight.runtime.bundle import Bundle
from millsight.runtime.model import ImageModel, Model
from millsight.store.database import Store, StoreError
from millsight.store.models import ModelPromotion, get_latest_promotion, register_model

logger = logging.getLogger(__name__)

ModelSource = str | Path | Model


class ViewModels:
    """`inspectors` is replaced as a whole, so the views of one part never mix promotions."""

    def __init__(
        self, config: PartsConfig, store: Store, model: ModelSource | None, device: str
    ) -> None:
        """`model` serves the views that name none. None means the promoted model of `store`.

        `device` runs the models that are not yet loaded.
        """
        self._config, self._store, self._device = config, store, device
        self._follows_promotions = model is None and not all(view.model for view in config.view)
        self._promotion = self._find_promotion()
        self.inspectors: dict[str, ViewInspector] = {}
        if self._follows_promotions and self._promotion is None:
            raise ConfigError(
                f"the store {store.name} has no promoted model: pass --model with a bundle that "
                "was trained on these parts, or --model starter for a trial"
            )
        self._load_models(self._open_promoted(self._promotion) if self._promotion else model)

    def follow_promotion(self) -> str | None:
        """Change to a newly promoted model, once it is warm. Return what happened, if anything."""
        promotion = self._find_promotion()
        if promotion is None or promotion == self._promotion:
            return None
        try:
            self._load_models(self._open_promoted(promotion))
            message = f"now inspecting with the promoted model {promotion.model_id}"
        except StoreError:
            raise  # The next call tries again.
        except MillsightError as error:
            message = f"the promoted model cannot be used, so the previous one stays: {error}"
        self._promotion = promotion
        return message

    def _find_promotion(self) -> ModelPromotion | None:
        if not self._follows_promotions:
            return None
        with self._store.read() as connection:
            return get_latest_promotion(connection)

    def _open_promoted(self, promotion: ModelPromotion) -> ImageModel:
        bundle = Bundle.open(promotion.path)
        if bundle.id == Bundle.open(None).id:
            raise ConfigError(
                "the promoted model is the starter, which was not trained on these parts: "
                "promote another, or pass --model"
            )
        return ImageModel(bundle, device=self._device)

    def _load_models(self, default_model: ModelSource | None) -> None:
        models: dict[object, ImageModel] = {}
        inspectors = dict(self.inspectors)
        for view in self._config.view:
            if view.model and view.name in inspectors:
                continue
            key = view.model, view.harmless
            try:
                if key not in models:
                    models[key] = _load_view_model(view, view.model or default_model, self._device)
                inspectors[view.name] = ViewInspector(view, models[key])
            except ConfigError as error:
                raise ConfigError(f"view {view.name}: {error}") from error
            logger.info("view %s uses the model %s", view.name, models[key].id)
        with self._store.write() as connection:
            for model in models.values():
                register_model(connection, model.bundle)
        self.inspectors = inspectors


def _load_view_model(view: ViewConfig, source: ModelSource | None, device: str) -> ImageModel:
    if not isinstance(source, Model):
        return ImageModel(Bundle.open(source), view.harmless, device=device)
    if not isinstance(source, ImageModel):
        raise ConfigError(f"{source.bundle.directory}: this model reads tables, not images")
    source.bundle.reject_if_untrained()
    if not view.harmless:
        return source
    harmless = [*source.harmless_names, *view.harmless]
    options = source.options
    return ImageModel(
        source.bundle, harmless, screen=options.screen, bits=options.bits, device=source.device
    )
