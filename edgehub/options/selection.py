"""Options that select whole objects with a segmenter, for all three tasks."""

from dataclasses import dataclass
from typing import Any

from edgehub.options.prompts import Prompts
from edgehub.options.records import OptionRecord, define_option


@dataclass(frozen=True)
class SelectionOptions(OptionRecord):
    title = "Selecting objects"

    subject: bool = define_option(False, "Select the main subject, or a transparent image's silhouette.")
    points: Any = define_option(
        None, "Select the objects at these pixels of the uncropped input.", "X,Y", item_flag="--point"
    )
    exclude_points: Any = define_option(
        None, "Exclude what is at these pixels from the selection.", "X,Y", item_flag="--exclude-point"
    )
    boxes: Any = define_option(
        None, "Select one object in each of these rectangles.", "X,Y,W,H", item_flag="--box"
    )
    segmenter: Any = define_option(
        None, "The model that finds objects: a name, a training run or file.py:Class. Default: sam.", "NAME"
    )

    def to_prompts(self) -> Prompts:
        """Return the validated prompts."""
        coordinates = (self.points, self.exclude_points, self.boxes)
        return Prompts(bool(self.subject), *(() if rows is None else rows for rows in coordinates))
