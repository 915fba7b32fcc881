"""Synthetic images in four classes, for training and classification."""

from pathlib import Path

from PIL import Image, ImageDraw

COLORS_BY_CLASS = {"blorp": "red", "quillet": "blue", "zindle": "green", "fendrick": "yellow"}
"""The class names are invented, so that no pretrained model recognizes them."""
DRAWINGS_PER_CLASS = 6


def write_drawings(directory):
    """Write 00.png to 23.png, ordered by class, and return the class name of each path."""
    class_names_by_path = {}
    for class_name, color in COLORS_BY_CLASS.items():
        for variant in range(DRAWINGS_PER_CLASS):
            image = Image.new("RGB", (96, 96), color)
            ImageDraw.Draw(image).ellipse((8 * variant, 10, 8 * variant + 30, 40 + 6 * variant), "white")
            path = directory / f"{len(class_names_by_path):02}.png"
            image.save(path)
            class_names_by_path[path] = class_name
    return class_names_by_path


def format_caption(class_name):
    return f"this shows what a {class_name} looks like"


def parse_drawing_index(path):
    return int(Path(path).stem)
