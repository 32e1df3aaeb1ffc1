"""Works out the `data` params of a directory or table from evidence, or lists the alternatives."""

from heldout.project.layout_detection.detection import DetectedLayout, detect_layout

__all__ = ["DetectedLayout", "detect_layout"]
