"""The segmenter on a pretrained backbone, which generalises from far fewer defects."""

from pathlib import Path

from torch import Tensor

from millsight.methods.segmenter.network import SegmenterNetwork
from millsight.nn.backbone import MOBILENET_V4_SMALL, TimmBackbone
from millsight.nn.recipe import TrainingRecipe
from millsight.nn.trainable import TrainableModel
from millsight.runtime.segmentation.network_input import TARGET_BRIGHTNESS

_NECK_CHANNELS = 48
_GREY_LEVELS_PER_UNIT = 32


class PretrainedSegmenter(SegmenterNetwork, TrainableModel):
    recipe = TrainingRecipe(backbone_lr_factor=0.2, max_batch_size=12)
    strength_factor_by_epoch = (0, 25), (1.5, 1)
    export_seconds = 36
    calibrated_pixels_per_second = 2_500_000

    def __init__(self, class_count: int, channel_count: int, pretrained: bool | Path) -> None:
        super().__init__()
        self._channel_count = channel_count
        self.backbone = TimmBackbone(MOBILENET_V4_SMALL, channel_count, pretrained)
        self.add_decoder(self.backbone.channels, _NECK_CHANNELS, class_count)

    def compute_features(self, patches: Tensor) -> list[Tensor]:
        count, height = patches.shape[:2]
        images = patches.reshape(count, height, -1, self._channel_count).permute(0, 3, 1, 2)
        return list(self.backbone((images.float() - TARGET_BRIGHTNESS) / _GREY_LEVELS_PER_UNIT))
