"""What a card's `field` adds to a model: further parts of its version."""

from __future__ import annotations

from amortix_model.plugins import Section

TOKENIZER = "tokenizer"
READER = "reader"
OBSERVER = "observer"
WORLD = "world"
STUDY = "study"

SECTION = Section(parts=(TOKENIZER,))
