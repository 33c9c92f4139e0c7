"""The certificate's page geometry and colours. Lengths are in points."""

from reportlab.lib.colors import HexColor
from reportlab.lib.pagesizes import A4

PAGE_WIDTH, PAGE_HEIGHT = A4
MARGIN = 48
TOP_MARGIN = 38
BOTTOM_MARGIN = 54
CONTENT_WIDTH = PAGE_WIDTH - 2 * MARGIN

INK = HexColor("#1c2530")
FAINT = HexColor("#5c6875")
RULE = HexColor("#c9d0d8")
SHADE = HexColor("#f1f3f6")
GREEN = HexColor("#23784a")
AMBER = HexColor("#8f5a00")
RED = HexColor("#c62828")
