"""The self-contained HTML report. Every value is escaped, and the page makes no requests."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from sunlayer.report import formatting, images
from sunlayer.report.data import ReportData


def render_report(result: Mapping[str, Any], data: ReportData) -> str:
    """Return the report of a fit, a denoising or a forecast, from its JSON fields `result`."""
    rows, point = list(data.baselines or result.get("passed_over", ())), None
    if "basis" in result:
        title, headline = "forecast", formatting.summarize_forecast(result)
        lines, oracle_mse = formatting.format_forecast(result), result["oracle_mse"]
    else:
        title = "denoising" if "flagged" in result else "fit"
        headline, lines = formatting.summarize_fit(result), formatting.format_fit(result)
        oracle_mse = (result["room_left"] or {}).get("oracle_mse")
        if mse := result["estimated_mse"]:
            row = {"method": f"{result['method']} (this model)", "basis": "estimated"}
            rows.append({**row, "mse": mse, "mse_interval": result["estimated_mse_interval"]})
            point = (data.sample_count, mse) if data.sample_count else None
    references = {"mixture's oracle": oracle_mse, "target": result["target_mse"]}
    references = {name: value for name, value in references.items() if value}
    return _load_template().render(
        result=result,
        data=data,
        preview=data.preview,
        title=title,
        headline=headline,
        lines=lines,
        rows=rows,
        has_baselines=bool(data.baselines),
        curve_chart=data.curves and images.draw_learning_curves(data.curves, references, point),
    )


@cache
def _load_template() -> Template:
    environment = Environment(
        loader=PackageLoader("sunlayer.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": "{:.3g}".format, "count": "{:,}".format}
    environment.filters |= {
        "sample_size": formatting.format_sample_size,
        "stability": formatting.format_stability,
    }
    environment.globals |= {"images": images, "stability_note": formatting.STABILITY_NOTE}
    return environment.get_template("page.html")
