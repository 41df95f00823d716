"""Tables, figures, HTML pages and published results."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest

import edgehub
from edgehub.benchmark.reports.examples import MATCH_COLOURS
from edgehub.benchmark.reports.plots import plot_example_grid, plot_precision_recall
from tests.conftest import ALL_REPORT_ARGUMENTS, REPOSITORY_ROOT
from tests.support.annotations import get_scores

NAME_WITH_MARKUP = r'=HYPERLINK("x")<img src=x onerror=alert(1)>|$\bad_{%&'
PROBE_PAGE = """<!doctype html><iframe src="index.html" width="1200" height="900"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document;
  document.querySelector("pre").textContent = [
    page.images.length, [...page.images].filter(image => image.naturalWidth).length,
    page.documentElement.scrollWidth, page.querySelector("tbody th").textContent].join("\\n");
}</script>"""


@pytest.fixture
def report_with_markup():
    samples = edgehub.load_dataset("shapes").select(limit=4)
    maps = [edgehub.detect(sample.read_image(), "sobel") for sample in samples]
    return edgehub.score({NAME_WITH_MARKUP: maps}, "shapes", detectors="canny", limit=4)


@pytest.fixture
def bench_as_bsds500(custom_dataset):
    """A function that runs `bench` on a small dataset that has the published results of BSDS500."""
    dataset = edgehub.load_dataset(custom_dataset)
    dataset.name, dataset.has_official_annotations = "bsds500", True
    return lambda **options: edgehub.bench("sobel", dataset, **options)


def save_published_curve(directory, name, has_threshold_column):
    Path(directory).mkdir(exist_ok=True)
    first_column = 0 if has_threshold_column else 1
    summary = np.array([[0.5, 0.7, 0.8, 0.747, 0.7, 0.8, 0.76, 0.81]])
    curve = np.array([[0.3, 0.9, 0.5, 0.6], [0.5, 0.7, 0.8, 0.747]])
    np.savetxt(f"{directory}/{name}_bdry.txt", summary[:, first_column:])
    np.savetxt(f"{directory}/{name}_bdry_thr.txt", curve[:, first_column:])


def test_tables_escape_row_names(report_with_markup):
    for extension in ("csv", "md", "tex", "json"):
        report_with_markup.save(f"r.{extension}")
    assert next(csv.DictReader(Path("r.csv").read_text().splitlines()))["detector"] == f"'{NAME_WITH_MARKUP}"
    assert r"\<img src=x onerror=alert(1)\>\|\$\\bad\_" in Path("r.md").read_text()
    assert r"\textbar{}\$\textbackslash{}bad\_\{\%\&" in Path("r.tex").read_text()
    assert edgehub.Report.load("r.json").results[0].detector == NAME_WITH_MARKUP


@pytest.mark.browser
def test_html_page_is_self_contained_and_renders(report_with_markup, tmp_path, run_in_browser):
    page = report_with_markup.save_html(tmp_path)
    assert not re.search(r'(src|href)="(?!data:)', page.read_text())
    assert (tmp_path / "precision-recall.pdf").read_bytes().startswith(b"%PDF")
    image_count, loaded_count, page_width, first_row_name = run_in_browser(PROBE_PAGE)
    assert image_count == loaded_count == "10"
    assert int(page_width) <= 1200
    assert first_row_name == NAME_WITH_MARKUP


def test_match_overlay_colours_each_outcome(save_image):
    annotation, edges = np.zeros((2, 100, 100), np.uint8)
    annotation[10:90, [20, 50]] = 255
    edges[10:90, [21, 80]] = 255
    save_image("lines/images/a.png", np.zeros_like(annotation))
    save_image("lines/gt/a.png", annotation)
    report = edgehub.score([edges], "lines", nms=False)
    overlay = report.examples.render_match_overlay("arrays", "a", 0.5, report.protocol)
    assert tuple(overlay[50, 21]) == MATCH_COLOURS["true positive"]
    assert tuple(overlay[50, 50]) == MATCH_COLOURS["false negative"]
    assert tuple(overlay[50, 80]) == MATCH_COLOURS["false positive"]
    assert not overlay[50, 20].any()


def test_bdry_files_contain_scores_and_curve(custom_dataset):
    report = edgehub.bench("sobel", custom_dataset)
    report.save_bdry("out")
    summary = np.loadtxt("out/sobel-eval/eval_bdry.txt")
    curve = np.loadtxt("out/sobel-eval/eval_bdry_thr.txt")
    assert np.array_equal(np.loadtxt("out/sobel_bdry.txt"), summary[1:])
    assert np.array_equal(np.loadtxt("out/sobel_bdry_thr.txt"), curve[:, 1:])
    assert summary[[3, 6, 7]] == pytest.approx(get_scores(report)[0], abs=1e-5)
    assert curve.shape == (99, 4)
    assert curve[:, 3].max() == pytest.approx(summary[3], abs=0.005)


def test_pdf_figures_embed_truetype_fonts(run_cli, custom_dataset):
    detectors = "-d", "sobel", "-d", "canny"
    result = run_cli("bench", *detectors, "--dataset", custom_dataset, "--grid", "grid.pdf", "--report", ".")
    assert result.exit_code == 0
    for name in ("grid.pdf", "precision-recall.pdf"):
        assert b"/FontFile2" in Path(name).read_bytes()
        assert b"/Type3" not in Path(name).read_bytes()


def test_example_grid_shows_inverted_maps_under_row_names(custom_dataset):
    report = edgehub.bench({"Named": "sobel"}, custom_dataset)
    cells = plot_example_grid(report.examples, ["2", "0"]).axes
    assert [cell.get_title() for cell in cells] == ["image", "annotation", "Named", "", "", ""]
    displayed = 1 - cells[2].images[0].get_array()[..., 0] / 255
    assert np.abs(displayed - edgehub.detect(f"{custom_dataset}/images/2.png", "sobel")).max() < 0.003


def test_table_combines_stored_runs(run_cli, custom_dataset):
    sobel = edgehub.bench("sobel", custom_dataset)
    canny = edgehub.bench("canny", custom_dataset)
    shapes = edgehub.bench(["canny", "sobel"], "shapes", limit=2)
    sobel.save("sobel.json")
    canny.save("canny.json")
    shapes.save("shapes.json")
    table = edgehub.table(["sobel.json", "canny.json", "shapes.json"], columns=["ods"], labels=["S", "C"])
    assert table.header == ["detector", f"{custom_dataset} ODS", "shapes ODS"]
    assert table.rows[1] == ["C", f"{canny['canny'].ods:.3f}", f"{shapes['canny'].ods:.3f}"]
    assert "S, C: shapes: subset." in table.notes

    options = "--columns", "ODS,AP", "--latex", "t.tex", "--report", "page"
    assert run_cli("table", "sobel.json", "canny.json", *options).exit_code == 0
    latex = Path("t.tex").read_text()
    assert r"\toprule" in latex
    assert latex.count(r"\textbf") == 2
    assert rf"\textbf{{{max(sobel['sobel'].ods, canny['canny'].ods):.3f}}}" in latex
    assert run_cli("table", "sobel.json", "--csv", "sobel.json", "--force").exit_code == 2


def test_latex_bolds_lowest_latency():
    report = edgehub.bench(["canny", "sobel"], "shapes", limit=1)
    report["canny"].latency_ms, report["sobel"].latency_ms = 9.0, 2.0
    assert r"sobel & \textbf{2.0}" in edgehub.table([report], columns=["ms/image"]).to_latex()


def test_outdated_crispness_has_separate_column():
    edgehub.Report.load(REPOSITORY_ROOT / "tests/files/results-2.json").save("old.json")
    new = edgehub.bench({"new": "sobel"}, "shapes", limit=2, thresholds=3)
    table = edgehub.table(["old.json", new], columns=["crispness"])
    assert table.header == ["detector", "crispness", "crispness (old)"]
    assert table.rows[0] == ["sobel", "-", "0.282"]
    assert table.rows[2][2] == "-"
    rows = csv.DictReader(edgehub.table(["old.json", new]).to_csv().splitlines())
    assert [bool(row["crispness"]) for row in rows] == [False, False, True]


def test_published_curves_appear_in_every_table_and_plot(run_cli, custom_dataset):
    save_published_curve("curves", "Seven", has_threshold_column=False)
    save_published_curve("curves", "Eight", has_threshold_column=True)
    options = "--dataset", custom_dataset, "--published", "curves"
    result = run_cli("bench", "-d", "sobel", *options, *ALL_REPORT_ARGUMENTS)
    assert result.exit_code == 0
    for text in (
        result.stdout,
        *(Path(name).read_text() for name in ("r.csv", "r.md", "r.tex", "index.html")),
    ):
        for expected in ("Seven (published)", "Eight (published)", "0.747", "0.760", "0.810"):
            assert expected in text
    axes = plot_precision_recall(edgehub.Report.load("r.json")).axes[0]
    points = {line.get_label(): line.get_xydata().tolist() for line in axes.lines}
    assert points["[0.747] Seven (published)"] == [[0.9, 0.5], [0.7, 0.8]]
    assert points["[0.747] Eight (published)"] == [[0.9, 0.5], [0.7, 0.8]]


def test_published_results_appear_only_with_their_protocol(bench_as_bsds500):
    standard, crisp, strict = (
        bench_as_bsds500(),
        bench_as_bsds500(crisp=True),
        bench_as_bsds500(max_dist="1px"),
    )
    table = edgehub.table([standard, crisp, strict], columns=["ODS"], published="MuGE")
    assert table.header[1:] == [
        "bsds500 (standard, tolerance 0.0075) ODS",
        "bsds500 (crisp, tolerance 0.0075) ODS",
        "bsds500 (standard, tolerance 1px) ODS",
    ]
    assert table.rows[1] == ["MuGE (published)", "0.831", "0.721", "-"]
    for report, choice in ((crisp, "SAUGE-L"), (strict, "all")):
        with pytest.raises(edgehub.UsageError, match="published under the standard protocol"):
            report.cite(choice)


def test_published_result_is_not_bold_next_to_subset(bench_as_bsds500):
    latex = edgehub.table(bench_as_bsds500(limit=1), published="MEMO").to_latex()
    assert "0.854" in latex
    assert r"\textbf{0.854}" not in latex


def test_schema_2_crisp_run_drops_standard_published_results(bench_as_bsds500):
    stored = json.loads(bench_as_bsds500(crisp=True).to_json()) | {"schema": 2, "cited": ["SAUGE-L"]}
    stored["published"] = [row[:8] for row in stored["published"] if row[8] == "standard"]
    Path("old.json").write_text(json.dumps(stored))
    assert "SAUGE" not in str(edgehub.Report.load("old.json"))
    assert edgehub.table("old.json", columns=["ODS"], published="HED").rows[1] == ["HED (published)", "0.588"]


@pytest.mark.parametrize(
    "call",
    [
        lambda report: report.save(None),
        lambda report: report.save("a.csv", columns=[5]),
        lambda report: report.save("a.csv", forse=True),
        lambda report: report.save_html(None),
        lambda report: report.save_bdry(3),
        lambda report: report.save_grid("grid.png", 5),
        lambda report: report.cite(None),
        lambda report: report.load(None),
        lambda report: report[None],
        lambda report: edgehub.table([report]).save(None),
    ],
)
def test_invalid_report_argument_raises_usage_error(call):
    report = edgehub.bench("sobel", "shapes", limit=1, thresholds=3)
    with pytest.raises(edgehub.UsageError):
        call(report)
