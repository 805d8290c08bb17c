"""Names that both the argument parser and the library use. Importing this loads nothing."""

PRECISIONS = ("auto", "fp32", "bf16", "fp16")
UP_AXES = ("x", "y", "z", "-x", "-y", "-z")
SHIPPED_MODEL = "pointmda-modelnet40"
MAX_PLOTTED_CLOUDS = 36
METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048, "us-ft": 1200 / 3937}
DEFAULT_MIN_SCORE = 0.3  # of a detected box
