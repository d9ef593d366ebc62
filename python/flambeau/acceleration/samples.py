"""Made-up inputs, on which a trial can start before the first request arrives."""

from __future__ import annotations

from typing import Any

_TEXTS = (
    "The committee met in Geneva on Tuesday to discuss next year's budget.",
    "I loved this film, although the ending was far too slow!",
    "How do I reset my password?",
    "Terrible.",
    "ok",
    "Revenue rose 12.5% to $3,480 million in Q3 2021, while costs fell by 4%.",
    "def parse(line): return [int(x) for x in line.split(',') if x]",
    "Mitochondria produce most of a cell's ATP through oxidative phosphorylation.",
    "Maria Okafor flew from Lagos to São Paulo for a meeting with Siemens.",
    "Preheat the oven, whisk two eggs with the sugar, and fold in the flour.",
    "The tenant shall give thirty days' written notice before leaving the premises.",
    "lol no way that actually worked :) thx everyone",
    "Der Zug nach München hat heute zwanzig Minuten Verspätung.",
    "cheap flights new york december",
    "Rain swept over the harbour, and the old fisherman pulled his boat onto the stones.",
    "ERROR 503 at /api/v2/orders: connection refused (retry 3 of 5)",
    "The striker scored twice in the second half, but the visitors still lost the match.",
    "Patients who took the drug reported headaches more often than the control group.",
    "Why is the sky blue, and why are sunsets red?",
    "The battery died after a week and nobody from support ever answered my emails.",
    "In 1648 the Peace of Westphalia ended thirty years of war in central Europe.",
    "天气很好，我们去公园散步吧。",  # noqa: RUF001
    "A prime number has exactly two divisors, one and itself.",
    "Thank you",
)
# Each batch, as the number of sentences in each of its texts. The first four are the timed ones.
_BATCHES = ((2, 1), (4, 4, 4), (1, 1, 1, 1), (9,), *[(1,) * 5] * 5, (2, 2, 3), (6,), (14,))


def sample_texts() -> list[list[str]]:
    """Batches of texts, from one word to a long paragraph."""
    position = 0
    batches = []
    for lengths in _BATCHES:
        batch = []
        for length in lengths:
            batch.append(" ".join(_TEXTS[(position + i) % len(_TEXTS)] for i in range(length)))
            position += length
        batches.append(batch)
    return batches


def sample_images(count: int) -> list[Any]:
    """Pillow images with detail at every scale, as photographs have."""
    import numpy as np
    from PIL import Image

    random = np.random.default_rng(0)

    def layer(side: int) -> Any:
        noise = Image.fromarray(random.integers(0, 256, (side, side, 3), dtype=np.uint8))
        return np.asarray(noise.resize((320, 256)), dtype=np.float32)

    pixels = (0.55 * layer(4) + 0.3 * layer(16) + 0.15 * layer(96) for _ in range(count))
    return [Image.fromarray(each.astype(np.uint8)) for each in pixels]
