"""What all figures share: their colours, their style and their form. Nothing uses pyplot, so no display is needed."""

import io
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from analysis.wording import printable

INK, SOFT, FAINT = "#1f2328", "#6e7781", "#c9ced4"
# Okabe and Ito's colours stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9", "#f0e442")
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.parse_math": False,  # a name may hold dollar signs
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": FAINT,
    "figure.constrained_layout.use": True,
    "pdf.fonttype": 42,  # conferences refuse Type 3 fonts
    "svg.hashsalt": "gistbench",  # the same results give the same file
}
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}


@dataclass(frozen=True)
class Plot:
    table: str  # the table that it belongs beside
    title: str
    caption: str
    figure: Figure

    def render(self, suffix: str) -> bytes:
        buffer = io.BytesIO()
        with matplotlib.rc_context(STYLE):
            self.figure.savefig(buffer, format=suffix, dpi=200, metadata=_UNDATED[suffix])
        return buffer.getvalue()


def shortened(name: str, most: int = 36) -> str:
    """Cut from the middle: names of related runs differ at their ends."""
    name = printable(name)
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"
