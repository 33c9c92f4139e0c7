"""Creating the network of a segmenter's preset, with its initial weights."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from millsight.methods.segmenter.compact_network import CompactSegmenter
from millsight.methods.segmenter.frame_cache import CachedFrame
from millsight.methods.segmenter.network import SegmenterNetwork
from millsight.methods.segmenter.sampling import CropSampler
from millsight.methods.segmenter.settings import ARCHITECTURES, SegmenterSettings
from millsight.runtime.bundle import Bundle
from millsight.runtime.segmentation.network_input import pack_patches
from millsight.training.job import TrainingJob
from millsight.training.weights import load_bundle_weights, prepare_network

_WHITENING_CROP_COUNT = 96


def create_network(
    job: TrainingJob[SegmenterSettings], frames: Sequence[CachedFrame], channel_count: int
) -> SegmenterNetwork:
    """Return the network of `job` on its device, for training `frames` with `channel_count`."""
    assert job.settings.preset
    torch.manual_seed(job.seed)
    if job.settings.preset == "pretrained":
        return _create_pretrained_network(job, channel_count)
    network = CompactSegmenter(ARCHITECTURES[job.settings.preset], len(job.classes), channel_count)
    if (bundle := job.weights_bundle) and bundle.manifest.method == job.method:
        load_bundle_weights(network, bundle, job.class_names)
    else:
        if bundle or job.backbone_weights:
            job.progress.say("This preset has no pretrained backbone: its weights start at random.")
        sampler = CropSampler(frames, len(job.classes), _WHITENING_CROP_COUNT, [job.seed])
        network.fit_stem(torch.from_numpy(pack_patches(sampler.sample_batch(0).pixels)))
    job.distributed.move_to_device(network)
    return network


def _create_pretrained_network(job: TrainingJob, channel_count: int) -> SegmenterNetwork:
    # These import timm, which takes seconds.
    from millsight.methods.segmenter.pretrained_network import PretrainedSegmenter
    from millsight.nn.backbone import PretrainedWeightsError

    try:
        network = PretrainedSegmenter(len(job.classes), channel_count, job.pretrained)
    except PretrainedWeightsError:
        job.progress.say(
            "ImageNet's weights cannot be downloaded, so the backbone starts from the starter's. "
            "The terms in its model card then apply, and the model may be less accurate."
        )
        job = replace(job, backbone_bundle=Bundle.open(None))
        network = PretrainedSegmenter(len(job.classes), channel_count, pretrained=False)
    prepare_network(job, network, colour=channel_count > 1)
    return network
