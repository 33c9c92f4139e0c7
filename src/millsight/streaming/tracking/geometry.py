"""Where the cameras are, and the conversion of pixels to positions on the coil."""

from millsight.core.coils import Span
from millsight.streaming.config import LineConfig
from millsight.streaming.config_sections import CameraConfig


class LineGeometry:
    """Immutable. On a line without `pixel_mm`, all lengths stay in pixels."""

    def __init__(self, config: LineConfig) -> None:
        self.mm_per_column = float(config.mm_per_column)
        self.m_per_row = float(config.m_per_row)
        self.min_width_columns = config.least_width_mm / self.mm_per_column
        self.cameras = {camera.name: camera for camera in config.camera}
        self.cameras_by_face: dict[str, list[CameraConfig]] = {
            face: [camera for camera in config.camera if camera.face == face]
            for face in config.faces
        }
        self.column_offsets = {
            camera.name: round(camera.across_mm / self.mm_per_column) for camera in config.camera
        }
        """By camera: its first column, counted across its face."""
        first_camera_m = min(camera.downstream_m for camera in config.camera)
        self.start_rows = {
            camera.name: -round((camera.downstream_m - first_camera_m) / self.m_per_row)
            for camera in config.camera
        }
        """By camera: the coil's row that it sees when the head reaches the first camera."""

    def convert_rows(self, first_row: float, end_row: float) -> Span:
        """Return the rows from `first_row` to `end_row` in metres from the coil's head."""
        return round(first_row * self.m_per_row, 5), round(end_row * self.m_per_row, 5)

    def convert_columns(self, face: str, columns: Span, edges: Span) -> Span:
        """Return `columns` of `face` in millimetres from the reference one of its `edges`."""
        left_edge, right_edge = edges
        left, right = (min(max(column, left_edge), right_edge) for column in columns)
        if self.cameras_by_face[face][0].mirrored:
            low, high = right_edge - right, right_edge - left
        else:
            low, high = left - left_edge, right - left_edge
        return round(low * self.mm_per_column, 2), round(high * self.mm_per_column, 2)
