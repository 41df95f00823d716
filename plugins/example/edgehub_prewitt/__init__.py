"""An example plugin. Every command imports this module, so it only declares specs."""

import edgehub


@edgehub.hookimpl
def edgehub_detectors() -> list[edgehub.DetectorSpec]:
    return [
        edgehub.DetectorSpec(
            name="prewitt",
            target="edgehub_prewitt.detector:Prewitt",
            summary="Gradient magnitude by Prewitt's operator",
        )
    ]


@edgehub.hookimpl
def edgehub_formats() -> list[edgehub.FormatSpec]:
    return [edgehub.FormatSpec("gcode", "edgehub_prewitt.gcode:write", "For a pen plotter", place="machine")]
