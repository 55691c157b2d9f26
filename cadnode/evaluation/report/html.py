"""Helpers that render a report as one self-contained HTML file."""

from base64 import b64encode
from io import BytesIO

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure


def create_environment() -> Environment:
    """Returns a Jinja environment for the evaluation package's templates, with autoescaping."""
    environment = Environment(
        loader=PackageLoader("cadnode.evaluation", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    return environment


def create_chart(title: str) -> Axes:
    """Returns empty axes on a new Matplotlib Figure."""
    axes = Figure((4.6, 3.8), dpi=160, layout="constrained").add_subplot(title=title)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def label_curves(axes: Axes, x_label: str, y_label: str) -> None:
    """Sets the axis labels, grid and legend of a chart whose y axis is a fraction."""
    axes.set(xlabel=x_label, ylabel=y_label, ylim=(0, 1.02))
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small", loc="lower right")


def render_png(axes: Axes) -> bytes:
    """Returns a chart as a PNG."""
    assert isinstance(axes.figure, Figure)
    buffer = BytesIO()
    axes.figure.savefig(buffer, format="png")
    return buffer.getvalue()
