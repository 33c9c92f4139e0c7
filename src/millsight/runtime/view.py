"""The one view of an image that training, evaluation, inspection and the line share."""

from dataclasses import dataclass, replace

from millsight.core.arrays import Pixels
from millsight.imaging.conversion import convert_to_uint8
from millsight.runtime.image_source import ImageSource, JobImage, decode_source
from millsight.runtime.manifest import PreprocessingConfig
from millsight.runtime.metal.checks import check_surface
from millsight.runtime.metal.config import MetalConfig
from millsight.runtime.metal.findings import SurfaceFindings
from millsight.runtime.metal.region import MetalRegion, find_metal_region
from millsight.runtime.metal.rendering import render_metal

_COVERED = MetalConfig(cover_background=True)


@dataclass(frozen=True, slots=True)
class MetalView:
    """An image at its own size. All arrays share one coordinate system."""

    pixels: Pixels
    """The network's input, before resizing."""
    raw_pixels: Pixels
    """Before the background was covered and the lighting levelled."""
    region: MetalRegion | None = None
    """None if the model has no `MetalConfig`."""
    shows_background: bool = False
    """Whether `pixels` include background beside the strip."""
    has_reliable_depth: bool = True
    """False if an underexposed 16-bit image may have been brightened."""

    def convert_colour(self, colour: bool) -> "MetalView":
        """Return the view with `pixels` in RGB if `colour` is true, and otherwise in grey."""
        return replace(self, pixels=convert_to_uint8(self.pixels, colour))

    def check_surface(self, config: MetalConfig) -> SurfaceFindings:
        """Run the model-free checks on `raw_pixels`, with the limits of `config`."""
        assert self.region
        return check_surface(self.raw_pixels, self.region, config)

    def cover_background(self) -> Pixels:
        """Return `pixels` with metal in place of the background, for exposure measurements."""
        if not (self.shows_background and self.region):
            return self.pixels
        return render_metal(self.pixels, self.region, _COVERED, self.pixels.shape[1])


def load_view(source: ImageSource | JobImage, preprocessing: PreprocessingConfig) -> MetalView:
    """Decode `source`, find its metal and apply the filters that `preprocessing` lists."""
    pixels, has_reliable_depth = decode_source(source, preprocessing.colour, preprocessing.bits)
    if "adaptive-median" in preprocessing.filters:
        from millsight.imaging.denoising import apply_adaptive_median

        pixels = apply_adaptive_median(pixels)
    config = preprocessing.metal
    if config is None:
        return MetalView(pixels, pixels, has_reliable_depth=has_reliable_depth)
    region = find_metal_region(pixels, config)
    rendered = render_metal(pixels, region, config, round(preprocessing.tile / preprocessing.scale))
    shows_background = any(region.bounded) and not config.cover_background
    return MetalView(rendered, pixels, region, shows_background, has_reliable_depth)
