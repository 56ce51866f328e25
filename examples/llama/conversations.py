"""Conversations as tokens, in the format that a model was tuned on."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypedDict

from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream


class Message(TypedDict):
    role: str
    content: str


class Format:
    """The tokenizer and the chat template in a model's folder. The token `end` closes a message."""

    def __init__(self, folder: Path) -> None:
        settings = json.loads((folder / "tokenizer_config.json").read_bytes())
        separate = folder / "chat_template.jinja"
        source = separate.read_text("utf-8") if separate.exists() else settings.get("chat_template")
        if not isinstance(source, str):
            raise ValueError(f"{folder} has no chat template")
        special = {name: token for name, token in settings.items() if name.endswith("_token")}
        environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        self._template = environment.from_string(source, special)
        self._tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text("utf-8"))
        self._tokenizer.encode_special_tokens = True  # a message that spells one must not act as one
        added = self._tokenizer.get_added_tokens_decoder()
        self._special: dict[str, int] = {token.content: number for number, token in added.items() if token.special}
        if settings.get("eos_token") not in self._special:
            raise ValueError(f"{folder} names no special token that ends a message")
        self.end = self._special[settings["eos_token"]]

    def encode(self, messages: Sequence[Message], *, ask: bool) -> list[int]:
        """The tokens of some messages, and to `ask` for a reply those that begin it."""
        marked = [{**message, "content": f"\0{number}\0"} for number, message in enumerate(messages)]
        outline = self._template.render(messages=marked, add_generation_prompt=ask)
        tokens: list[int] = []
        for part in re.split(f"({'|'.join(map(re.escape, self._special))})", outline):
            if part in self._special:
                tokens.append(self._special[part])
            else:
                text = re.sub(r"\0(\d+)\0", lambda mark: messages[int(mark[1])]["content"], part)
                tokens += self._tokenizer.encode(text, add_special_tokens=False).ids
        return tokens

    def decode(self, tokens: Iterable[int]) -> Iterator[str]:
        """The text of a reply, piece by piece, up to its end."""
        stream = DecodeStream()
        for token in tokens:
            if token == self.end:
                return
            yield stream.step(self._tokenizer, token) or ""
