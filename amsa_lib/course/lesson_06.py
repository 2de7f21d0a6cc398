"""Lesson 06: a widget that searches images with a prompt."""

from collections.abc import Sequence

from ipywidgets import Text
from PIL import Image
from torch import Tensor

from amsa_lib.config import CLIP_BACKBONE
from amsa_lib.course.widgets import InteractiveImage
from amsa_lib.models.clip import encode_text
from amsa_lib.visualization.drawing import add_title, make_grid


def explore_prompts(
    images: Sequence[Image.Image], embeddings: Tensor, data_name: str, initial_prompt: str = "a person crying"
) -> InteractiveImage:
    """Rank the N `images` of `data_name` by the similarity of their CLIP `embeddings` (N, D) to a prompt."""

    def render(prompt: str) -> Image.Image:
        """The images that best match a prompt."""
        [prompt_embedding] = encode_text(CLIP_BACKBONE, [prompt])
        similarities = embeddings.cpu() @ prompt_embedding
        indices = similarities.argsort(descending=True)[:8]
        matches = [images[index] for index in indices]
        captions = [f"{similarity:.3f}" for similarity in similarities[indices]]
        grid = make_grid(matches, captions, column_count=4)
        return add_title(grid, f"Closest to {prompt[:60]!r} in {data_name}")

    text_box = Text(initial_prompt, description="prompt", continuous_update=False)
    return InteractiveImage(render, prompt=text_box)
