"""Sampling tokens one at a time."""

from collections.abc import Iterator, Sequence
from math import inf
from typing import Generic

import shapetensor as st
from examples.llama.model import Batch, E, Llama, Time, Tokens, Vocabulary, dev
from shapetensor import NoneTape, Rank0, Rank1, Tensor, f32, i64

PIECE = 256  # tokens of a prompt that are read at once


def sample(logits: Tensor[Rank1[Vocabulary]], temperature: float, top_p: float) -> Tensor[Rank0, i64]:
    """One of the fewest tokens whose probabilities add up to `top_p`, or at temperature 0 the likeliest."""
    if not temperature:
        return logits.argmax()
    logits = (logits - logits.max()) / temperature
    if top_p < 1:
        ordered = logits.sort(descending=True)
        shares = ordered.softmax(0)
        lowest = st.where(shares.cumsum(0) - shares < top_p, ordered, inf).min()
        logits = st.where(logits >= lowest, logits, -inf)
    return logits.sample_categorical()


class Generator(Generic[E]):
    """Continues prompts of up to `capacity` tokens in all. What one shares with the last is not read again."""

    def __init__(self, model: Llama[E], capacity: int, temperature: float = 0.0, top_p: float = 1.0) -> None:
        if not 0 < capacity <= model.config.context:
            raise ValueError(f"the model takes 1 to {model.config.context} tokens, not {capacity}")
        if not (0 <= temperature < inf and 0 < top_p <= 1):
            raise ValueError(f"the temperature is at least 0 and top-p is in (0, 1], not {temperature} and {top_p}")
        caches = model.new_caches(1, capacity)

        @st.jit
        def following(tokens: Tokens[NoneTape], start: Tensor[Rank0, i64]) -> Tensor[Rank0, i64]:
            logits = model.step(tokens, dev.arange(tokens.shape[1]) + start, caches)
            return sample(logits[0].to_dtype(f32), temperature, top_p)

        self.capacity, self._following = capacity, following
        self._cached: list[int] = []

    def generate(self, prompt: Sequence[int]) -> Iterator[int]:
        """The tokens after a prompt, until the cache is full."""
        if not 0 < len(prompt) <= self.capacity:
            raise ValueError(f"the prompt has {len(prompt)} tokens, and there is room for 1 to {self.capacity}")
        tokens = list(prompt)
        while len(tokens) <= self.capacity:
            if tokens[:-1] != self._cached:
                same = [old == new for old, new in zip(self._cached, tokens[:-1])]
                del self._cached[[*same, False].index(False) :]
            found = [self._read(tokens[at : at + PIECE]) for at in range(len(self._cached), len(tokens), PIECE)]
            tokens.append(found[-1])
            yield found[-1]

    def _read(self, piece: list[int]) -> int:
        """Add some tokens to the cache, and sample the next."""
        token = self._following(dev.tensor([piece], (Batch, Time), dtype=i64), dev.tensor(len(self._cached)))
        self._cached += piece
        return int(token)
