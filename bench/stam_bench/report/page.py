"""Putting verdicts, figures and tables on one page that works offline."""

import base64
import io
import itertools
from pathlib import Path

import jinja2
import matplotlib as mpl

from stam_bench.analysis.findings import Findings
from stam_bench.analysis.phases import describe_environments
from stam_bench.analysis.sections import LEADING, QUICK_WARNING
from stam_bench.report.auto_figures import auto_figures
from stam_bench.report.paper_figures import paper_figures
from stam_bench.report.poster_figures import poster_figures
from stam_bench.report.style import RC, Drawing
from stam_bench.report.sweep_figure import sweep_figures
from stam_bench.storage.store import write_whole


def write_report(directory: Path, findings: Findings) -> Path:
    stored = findings.stored
    with mpl.rc_context(dict(RC)):  # pyright: ignore[reportArgumentType]
        leading = {drawing.name: _save(drawing, directory / "figures", findings) for drawing in auto_figures(stored)}
        figures = [
            _save(drawing, directory / "figures", findings)
            for drawing in itertools.chain(sweep_figures(stored), paper_figures(stored), poster_figures(stored))
        ]
    environments = []
    for results in stored.values():
        environments += [e for e in results.settings["environments"] if e not in environments]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("stam_bench.report", "."), autoescape=True, trim_blocks=True
    )
    page = templates.get_template("page.html").render(
        findings=findings,
        figures=figures,
        leading_names=LEADING,
        leading_figures=leading,
        quick_warning=QUICK_WARNING,
        gaps={name: results.gaps for name, results in stored.items() if results.gaps},
        environments=describe_environments(environments),
    )
    write_whole(path := directory / "report.html", page)
    return path


def _save(drawing: Drawing, folder: Path, findings: Findings) -> dict[str, str]:
    """Write the figure as PDF and PNG, with its caveats printed on it; return what the page needs."""
    sources = [findings.stored[name] for name in drawing.sources]
    caveats = [QUICK_WARNING] if any(results.quick for results in sources) else []
    caveats += [note for results in sources for note in results.notes]
    caveats += [f"{results.name} lacks {', '.join(results.lacking)}." for results in sources if results.lacking]
    if caveats:
        drawing.figure.supxlabel("\n".join(caveats), fontsize=7, color="#A33", parse_math=False)
    rendered = {}
    for kind in ("png", "pdf"):
        rendered[kind] = io.BytesIO()
        drawing.figure.savefig(rendered[kind], format=kind, dpi=200)
        drawing.figure.set_layout_engine("none")  # laid out once, for both
        write_whole(folder / f"{drawing.name}.{kind}", rendered[kind].getvalue())
    return {
        "caption": drawing.caption,
        "inches": f"{drawing.figure.get_figwidth():g}",
        "source": "data:image/png;base64," + base64.b64encode(rendered["png"].getvalue()).decode(),
    }
