"""The built-in commands, datasets, metrics and formats, declared through the public plugin hooks."""

from typing import Any

from edgehub.plugins.hookspecs import hookimpl
from edgehub.plugins.specs import CommandSpec, DatasetSpec, DetectorSpec, FormatSpec, MetricSpec


@hookimpl
def edgehub_commands() -> list[CommandSpec]:
    return [
        CommandSpec(name, f"edgehub.cli.{module}:{name}_command", summary)
        for name, module, summary in (
            ("detect", "tasks", "Detect edges in images, directories or video."),
            ("sketch", "tasks", "Sketch images, for print, plotters or image generators."),
            ("outline", "tasks", "Find closed shapes, to cut, count or measure."),
            ("studio", "studio", "Detect, sketch and outline interactively in a browser."),
            ("compare", "bench", "Show every detector's edge map of one image."),
            ("bench", "bench", "Score detectors on a dataset."),
            ("score", "bench", "Score saved edge maps on a dataset."),
            ("table", "bench", "Join stored results into one table."),
            ("train", "train", "Train a bundled network or a custom torch module."),
            ("list", "catalogue", "List the detectors, datasets, metrics and formats."),
            ("info", "catalogue", "Show one detector's options and origin."),
            ("datasets", "catalogue", "Show which datasets are available, and how to get the rest."),
            ("download", "catalogue", "Download the files of a detector or a dataset."),
        )
    ]


@hookimpl
def edgehub_detectors() -> list[DetectorSpec]:
    return [
        DetectorSpec("onnx", "edgehub.networks.onnx_file:OnnxFile", "Any ONNX network", suffix=".onnx"),
        DetectorSpec(
            "module",
            "edgehub.training.torch_run:TorchRunDetector",
            "A run that needs torch",
            suffix=".module",
        ),
    ]


@hookimpl
def edgehub_formats() -> list[FormatSpec]:
    lossless_options = ("depth", "regions", "pixel_size", "cutout")
    page_options = ("page", "margin", "pixel_size", "pen", "cutout")
    raster_specs = [
        FormatSpec(name, "edgehub.formats.raster:write", summary, holds="pixels", takes=takes)
        for names, summary, takes in (
            ("png", "8 or 16 bits, with the detector's metadata", lossless_options),
            (
                "tif tiff",
                "8 or 16 bits, with calibration, georeferencing and a stack's pages",
                lossless_options,
            ),
            ("jpg jpeg bmp", "8 bits", ()),
            ("webp", "8 bits", ("cutout",)),
            ("npy", "A float32 array", ("regions",)),
        )
        for name in names.split()
    ]

    def make_vector_spec(name: str, summary: str, **fields: Any) -> FormatSpec:
        return FormatSpec(name, f"edgehub.formats.{name}:write", summary, **fields)

    return [
        *raster_specs,
        make_vector_spec(
            "svg", "Straight segments, arcs and curves, in real units", takes=page_options, fills=True
        ),
        make_vector_spec("dxf", "For CAD and cutters, with true circles and arcs", place="cad"),
        make_vector_spec("pdf", "A page at true size, for printing", takes=page_options, fills=True),
        make_vector_spec("geojson", "For QGIS and QuPath", place="world", takes=("pixel_size", "table")),
        make_vector_spec(
            "csv", "A row for each point, or for each shape", place="world", takes=("pixel_size", "table")
        ),
    ]


@hookimpl
def edgehub_datasets() -> list[DatasetSpec]:
    multicue = [
        DatasetSpec(
            f"multicue-{kind}",
            f"edgehub.datasets.standard:Multicue{kind.title()}",
            f"100 scenes; {directory} by {annotator_count} annotators",
            layouts=(("multicue", f"ground-truth/images/{directory}/*.png"),),
            terms="CC BY 4.0",
            citation="Mely, Kim, McGill, Guo and Serre, 2016",
            how_to_get="download it from serre-lab.clps.brown.edu/resource/multicue (3.4 GB)",
        )
        for kind, directory, annotator_count in (("edge", "edges", 6), ("boundary", "boundaries", 5))
    ]
    return [
        DatasetSpec(
            "town", "edgehub.datasets.town:Town", "Generated street scenes; all visible edges", terms="MIT"
        ),
        DatasetSpec(
            "shapes", "edgehub.datasets.shapes:Shapes", "Generated scenes with exact edges", terms="MIT"
        ),
        DatasetSpec(
            "bsds500",
            "edgehub.datasets.standard:BSDS500",
            "500 photos; object boundaries by 4 to 9 annotators",
            layouts=(("BSR/BSDS500/data", "groundTruth/*/[0-9]*.mat"),),
            terms="for research",
            citation="Arbelaez, Maire, Fowlkes and Malik, 2011",
            url="https://www2.eecs.berkeley.edu/Research/Projects/CS/vision/grouping/BSR/BSR_bsds500.tgz",
            sha256="97e49d31764f3912f0c4122707d53062ac9e783ba0f095e447a4d53c1a41af8e",
        ),
        DatasetSpec(
            "biped",
            "edgehub.datasets.standard:BIPED",
            "250 street scenes; all visible edges",
            layouts=(("BIPEDv2/BIPED/edges", "edge_maps/*/rgbr"), ("BIPED/BIPED/edges", "edge_maps/*/rgbr")),
            terms="non-commercial",
            citation="Soria, Riba and Sappa, 2020",
            how_to_get="download it from kaggle.com/datasets/xavysp/biped (needs a login)",
        ),
        DatasetSpec(
            "uded",
            "edgehub.datasets.standard:UDED",
            "30 test images from many sources",
            layouts=(("UDED", "gt/*.png"), ("UDED-main", "gt/*.png")),
            terms="for research",
            citation="Soria, Li, Rouhani and Sappa, 2023",
            how_to_get="download it from github.com/xavysp/UDED",
        ),
        *multicue,
        DatasetSpec(
            "nyud",
            "edgehub.datasets.standard:NYUD",
            "1,449 indoor scenes; object boundaries",
            layouts=(
                ("", "benchmarkData/groundTruth/*.mat"),
                ("", "test/Images/img_*.png"),
                ("", "gt/img_[56][0-9][0-9][0-9].png"),
            ),
            terms="see its authors' page",
            citation="Silberman, Hoiem, Kohli and Fergus, 2012",
            how_to_get="download it as github.com/s-gupta/rcnn-depth or github.com/yun-liu/RCF describes",
        ),
        DatasetSpec(
            "pascal-context",
            "edgehub.datasets.standard:PascalContext",
            "10,103 photos; borders of labelled regions",
            layouts=(("", "trainval/*.mat"), ("VOCdevkit/VOC2010/pascal-context", "trainval/*.mat")),
            terms="see its authors' page",
            citation="Mottaghi et al., 2014",
            how_to_get="download VOC 2010 and the trainval labels of PASCAL Context into one directory",
        ),
    ]


@hookimpl
def edgehub_metrics() -> list[MetricSpec]:
    summaries = {
        "crispness": "Fraction of the map's mass on the pixels that NMS keeps",
        "dsc": "Dice overlap of the binary map with the annotators' union",
        "psnr": "PSNR of the same pair, in dB",
        "ssim": "SSIM of the same pair",
    }
    return [MetricSpec(name, f"edgehub.scoring.metrics:{name}", text) for name, text in summaries.items()]
