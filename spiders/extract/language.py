"""Tells the language of a text, for a page that does not declare it."""

from functools import cache
from typing import Any

_SAMPLE = 2000
_LEAST_CONFIDENCE = 0.5


def language_of(paragraphs: list[str]) -> str:
    """An ISO 639 code, or nothing when the text leaves it unsure."""
    language, confidence = _identifier().classify(" ".join(paragraphs)[:_SAMPLE])
    return language if confidence >= _LEAST_CONFIDENCE and language != "zxx" else ""


@cache
def _identifier() -> Any:
    # The model takes a second to load, which a site that declares its language should not pay.
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
