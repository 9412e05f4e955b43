"""Makes a report, and reads its tables and charts."""

from pathlib import Path

import html5lib
import numpy as np

import rig


def report(*folders, **values):
    outcome = rig.halay("report", *folders, **values)
    with Path(outcome.out.strip()).open("rb") as file:
        parser = html5lib.HTMLParser(strict=True, namespaceHTMLElements=False)
        page = parser.parse(file)
    for element in page.iter():
        element.tag = element.tag.rpartition("}")[2]
    return page, outcome.log


def rows(page, path):
    return [["".join(cell.itertext()) for cell in row] for row in page.findall(f".//{path}//tr")]


def figure(page, title, along="step"):
    (found,) = [each for each in page.iter("figure") if each[0].text.startswith(title)]
    return found[1 + ["step", "samples", "time"].index(along)]


def drawn(chart, shape):
    """Returns the steps and values of a shape's points, as read off the chart's axes."""

    def scale(anchor, place, offset):
        ticks = chart.findall(f"text[@text-anchor='{anchor}']")
        values = [
            float(tick.text.removesuffix(" s").replace("k", "e3").replace("M", "e6"))
            for tick in ticks
        ]
        return np.polyfit([float(tick.get(place)) - offset for tick in ticks], values, 1)

    if shape == "circle":
        points = np.array([[dot.get("cx"), dot.get("cy")] for dot in chart.iter(shape)], float)
    else:
        points = np.array([p.split(",") for p in chart.find(shape).get("points").split()], float)
    return (
        np.polyval(scale("middle", "x", 0), points[:, 0]),
        np.polyval(scale("end", "y", 4), points[:, 1]),
    )
