"""The look that all plots share."""

from collections.abc import Mapping
from typing import TypeVar

from grafana_foundation_sdk.builders import common, timeseries, trend
from grafana_foundation_sdk.models.common import TooltipDisplayMode
from grafana_foundation_sdk.models.dashboard import DynamicConfigValue

REACH = 1.96  # standard deviations to each side of a 95% band

Plot = TypeVar("Plot", timeseries.Panel, trend.Panel)


def plot(panel: Plot, title: str, description: str) -> Plot:
    return (
        panel.title(title)
        .description(description)
        .legend(common.VizLegendOptions().show_legend(True))
        .tooltip(common.VizTooltipOptions().mode(TooltipDisplayMode.MULTI))
        .span(12)
        .height(8)
    )


def with_bands(panel: Plot, centre: str, floors: Mapping[str, str]) -> Plot:
    """Draws one line, and fills from each series in `floors` down to its floor."""
    for name in [centre, *floors, *floors.values()]:
        style: dict[str, object] = {
            "color": {"mode": "fixed", "fixedColor": "blue"},
            "custom.lineWidth": 2 if name == centre else 0,
        }
        if name in floors:
            style |= {"custom.fillBelowTo": floors[name], "custom.fillOpacity": 20}
        panel.override_by_name(name, [DynamicConfigValue(key, value) for key, value in style.items()])
    return panel.axis_label("logits")


def with_interval(panel: Plot) -> Plot:
    return with_bands(panel, "estimate", {"high": "low"})
