"""Chat with a Llama: one question, or without it one for each line of the input.

python -m examples.llama.chat "Why is the sky blue?" --weights i8
"""

import sys
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import shapetensor as st
from examples.llama.conversations import Format, Message
from examples.llama.generate import Generator
from examples.llama.model import E, Llama, download
from examples.llama.options import load, parser_with_model


def add_adapters(model: Llama[E], path: Path) -> None:
    """Those that fine-tuning saved, at the rank that they have."""
    saved = st.load(path)
    ranks = [weight.sizes[0] for key, weight in saved.items() if key.endswith("adapter.down.weight")]
    if not ranks:
        raise ValueError(f"{path} holds no adapters")
    st.load(saved, into=model.adapt(ranks[0]))


def chat(generator: Generator[E], form: Format, messages: list[Message], questions: Iterable[str], most: int) -> None:
    """Print a reply of at `most` so many tokens to each question, given all that came before."""
    for question in questions:
        messages.append({"role": "user", "content": question})
        reply = ""
        for text in form.decode(islice(generator.generate(form.encode(messages, ask=True)), most)):
            print(text, end="", flush=True)
            reply += text
        print(flush=True)
        messages.append({"role": "assistant", "content": reply})


def main(arguments: list[str] | None = None) -> None:
    parser = parser_with_model(__doc__)
    parser.add_argument("question", nargs="?")
    parser.add_argument("--system", help="instructions that come before the conversation")
    parser.add_argument("--adapters", type=Path, help="a file that examples.llama.finetune wrote")
    parser.add_argument("--temperature", type=float, default=0.2)
    parser.add_argument("--top-p", type=float, default=0.9)
    parser.add_argument("--tokens", type=int, default=512, help="the most in a reply")
    parser.add_argument("--capacity", type=int, help="the most tokens in the conversation; all that the model takes")
    options = parser.parse_args(arguments)
    if options.tokens < 1:
        parser.error("--tokens is at least 1")
    messages = [Message(role="system", content=options.system)] if options.system else []
    questions = filter(None, map(str.strip, sys.stdin)) if options.question is None else [options.question]
    try:
        model = load(folder := download(options.model), options.weights)
        if options.adapters:
            add_adapters(model, options.adapters)
        capacity = model.config.context if options.capacity is None else options.capacity
        generator = Generator(model, capacity, options.temperature, options.top_p)
        chat(generator, Format(folder), messages, questions, options.tokens)
    except (OSError, ValueError) as error:
        raise SystemExit(error) from error


if __name__ == "__main__":
    main()
