"""Column names, split names and branch names."""

from pathlib import Path

# EMOTIC's categories. Other data has its own: see `get_categories` and `model.record.categories`.
CATEGORIES = [
    "Affection", "Anger", "Annoyance", "Anticipation", "Aversion", "Confidence", "Disapproval",
    "Disconnection", "Disquietment", "Doubt/Confusion", "Embarrassment", "Engagement", "Esteem",
    "Excitement", "Fatigue", "Fear", "Happiness", "Pain", "Peace", "Pleasure", "Sadness",
    "Sensitivity", "Suffering", "Surprise", "Sympathy", "Yearning",
]  # fmt: skip
VAD = ["valence", "arousal", "dominance"]  # each from 1 to 10
BOX = ["x1", "y1", "x2", "y2"]  # pixels from the top left corner
FACE_BOX = [f"face_{name}" for name in BOX]
SPLITS = ["train", "val", "test"]
BRANCHES = ["face", "body", "context"]  # in the order of eq. 14
LUMA = (0.299, 0.587, 0.114)  # the weights of red, green and blue in grayscale
DATA_DIRECTORY = Path(__file__).parent / "data"
DEFAULT_FPS = 2.0  # video frames analyzed per second
