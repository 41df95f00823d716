"""The command `edgehub studio`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from edgehub._utils.console import log_info
from edgehub._utils.filesystem import get_cache_directory


def studio_command(
    image_path: Annotated[Path | None, typer.Argument(metavar="[IMAGE]", help="The image to open.")] = None,
    port: Annotated[
        int,
        typer.Option(
            metavar="N", min=0, max=65535, show_default=False, help="The TCP port. Default: any free port."
        ),
    ] = 0,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Print the URL without opening it.")
    ] = False,
) -> None:
    """Adjust options with a live preview in the browser. Prints the URL, which includes an access token.

    Example: edgehub studio photo.jpg
    """
    import webbrowser

    from edgehub.studio.server import serve_studio

    # Saving changes the working directory, which would move a relative cache path.
    os.environ["EDGEHUB_CACHE"] = str(get_cache_directory().absolute())
    with serve_studio(image_path, port) as studio:
        print(studio.url, flush=True)
        log_info("the studio is running; press Ctrl-C to stop it")
        if not no_browser:
            webbrowser.open(studio.url)
        while studio.thread.is_alive():
            studio.thread.join(1)  # on Windows, Ctrl-C cannot interrupt a join without a timeout
