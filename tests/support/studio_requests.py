"""Request bodies as the studio's client sends them."""


def make_payload(
    image, job="edges", detector="sobel", detector_options=None, file_format="png", edits=(), **options
):
    return {
        "imageId": image["id"],
        "job": job,
        "format": file_format,
        "detector": {"name": detector, "options": detector_options or {}},
        "options": options,
        "edits": edits,
        "windows": [[0, 0, image["width"], image["height"], 1]],
        "allowsDraft": True,
    }
