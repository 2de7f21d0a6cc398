"""Diagrams of the model, CBAM and MTCNN."""

from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch

from amsa_lib.visualization.style import (
    BASELINE_COLOR,
    BODY_COLOR,
    CONTEXT_COLOR,
    FACE_COLOR,
    PRIMARY_COLOR,
    TEXT_COLOR,
    StyledFigure,
    apply_style,
)

type Point = tuple[float, float]
type Node = tuple[str, str]  # text and color


class Diagram:
    """Labeled boxes and arrows. Coordinates are in inches."""

    def __init__(self, title: str, height: float, width: float = 10) -> None:
        self.figure = StyledFigure(width, height + 0.4)
        self.axes = self.figure.add_subplot(xlim=(0, width), ylim=(0, height), title=title)
        self.axes.set_axis_off()

    def add_box(
        self, x: float, y: float, text: str, color: str, width: float = 1.4, height: float = 0.7
    ) -> None:
        corner, style = (x - width / 2, y - height / 2), "round,pad=0,rounding_size=0.1"
        self.axes.add_patch(
            FancyBboxPatch(corner, width, height, boxstyle=style, fc=to_rgba(color, 0.16), ec=color, lw=1.8)
        )
        self.add_text(x, y, text)

    def add_text(self, x: float, y: float, text: str) -> None:
        self.axes.text(x, y, text, ha="center", va="center", size=10.5, color=TEXT_COLOR)

    def add_arrow(self, *points: Point, color: str = TEXT_COLOR) -> None:
        self.axes.plot(*zip(*points[:-1], strict=True), color=color, lw=1.3)
        style = {"arrowstyle": "-|>", "color": color, "lw": 1.3, "shrinkA": 0, "shrinkB": 1}
        self.axes.annotate("", points[-1], points[-2], arrowprops=style)

    def add_sequence(self, y: float, nodes: list[Node], start: float, step: float, width: float) -> None:
        """Add a row of boxes, each with an arrow to the next. Their centers are `step` apart."""
        for index, (text, color) in enumerate(nodes):
            x = start + index * step
            self.add_box(x, y, text, color, width)
            if index:
                self.add_arrow((x - step + width / 2, y), (x - width / 2, y))


@apply_style
def plot_model() -> Figure:
    diagram = Diagram("AMSA: three views of one person, fused into one answer", 3.4)
    branches = [
        (2.8, FACE_COLOR, "face, found\nby MTCNN", "EfficientNet\nB0", "0.5 or 0"),
        (1.7, BODY_COLOR, "body\nbox", "ResNet-18", "0.2 or 0.4"),
        (0.6, CONTEXT_COLOR, "whole\nscene", "ResNet-18\nwith CBAM", "0.3 or 0.6"),
    ]
    for y, color, crop, backbone, weight in branches:
        diagram.add_sequence(
            y, [(crop, color), (backbone, color), ("project\nto 256", color)], 0.7, 1.6, 1.25
        )
        diagram.add_arrow((4.53, y), (5.75, y), color=color)
        diagram.add_text(5.13, y + 0.17, weight)
    fusion = "weighted\nsum, then\nsigmoid\n\n(weights\nwith a face\nor without)"
    diagram.add_box(6.25, 1.7, fusion, PRIMARY_COLOR, 1.0, 2.9)
    diagram.add_arrow((6.75, 1.7), (7.05, 1.7))
    diagram.add_box(7.55, 1.7, "two\nlayers", PRIMARY_COLOR, 1.0)
    for y, text in [(2.3, "26 categories\n(focal loss)"), (1.1, "3 VAD values\n(MSE)")]:
        diagram.add_arrow((8.05, 1.7), (8.25, 1.7), (8.25, y), (8.55, y))
        diagram.add_box(9.25, y, text, PRIMARY_COLOR)
    return diagram.figure


@apply_style
def plot_cbam_block() -> Figure:
    diagram = Diagram("A ResNet block with CBAM: attention acts on the residual path only", 2.3)
    texts = ["input", "two 3×3\nconvolutions", "× channel\nattention", "× spatial\nattention", "+", "ReLU"]
    nodes = [(text, CONTEXT_COLOR if "attention" in text else BASELINE_COLOR) for text in texts]
    diagram.add_sequence(1.45, nodes, 0.75, 1.7, 1.3)
    diagram.add_text(4.15, 2.02, "what: C × 1 × 1")
    diagram.add_text(5.85, 2.02, "where: 1 × H × W")
    diagram.add_arrow((0.75, 1.1), (0.75, 0.5), (7.55, 0.5), (7.55, 1.1))
    diagram.add_text(4.15, 0.3, "the shortcut, which bypasses CBAM")
    return diagram.figure


@apply_style
def plot_cascade() -> Figure:
    diagram = Diagram("MTCNN: each stage looks more closely at fewer boxes", 1.9)
    stages = [
        ("image\npyramid", BASELINE_COLOR, "many sizes of\nthe body crop"),
        ("P-Net\n12 × 12", FACE_COLOR, "scores every\nwindow, then NMS"),
        ("R-Net\n24 × 24", FACE_COLOR, "rejects most,\nthen NMS"),
        ("O-Net\n48 × 48", FACE_COLOR, "adds landmarks,\nthen NMS"),
        ("the owner's\nface", BASELINE_COLOR, "one box,\nor none"),
    ]
    diagram.add_sequence(1.35, [(text, color) for text, color, _ in stages], 1, 2, 1.4)
    for index, (*_, description) in enumerate(stages):
        diagram.add_text(1 + 2 * index, 0.6, description)
    return diagram.figure
