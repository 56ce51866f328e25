"""Teach a Llama the replies in some conversations, by LoRA, and save only the adapters.

python -m examples.llama.finetune conversations.jsonl adapters.safetensors

Each line is like {"messages": [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Ahoy"}]}.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

import shapetensor as st
from examples.llama.conversations import Format, Message
from examples.llama.model import E, Llama, Tokens, download
from examples.llama.options import load, parser_with_model
from shapetensor import NoneTape, Rank0, Tensor, f32, nn, optim

IGNORED = -100
ROLES = "system", "user", "assistant"
Pair = tuple[Tokens[NoneTape], Tokens[NoneTape]]
Sample = tuple[list[int], list[int]]


def read_conversations(path: Path) -> Iterator[list[Message]]:
    """Those in a file of JSON lines, in UTF-8."""
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        if not line.strip():
            continue
        try:
            given = json.loads(line.decode("utf-8-sig"))["messages"]
            messages = [Message(role=one["role"], content=one["content"]) for one in given]
        except (ValueError, LookupError, TypeError) as error:
            raise ValueError(f"{path}, line {number}: not UTF-8 JSON of messages with a role and content") from error
        if not all(one["role"] in ROLES and isinstance(one["content"], str) for one in messages):
            raise ValueError(f"{path}, line {number}: a role must be one of {ROLES}, and a content must be text")
        if not any(message["role"] == "assistant" for message in messages[1:]):
            raise ValueError(f"{path}, line {number}: there is no reply by the assistant to learn")
        yield messages


def as_sample(messages: Sequence[Message], form: Format) -> Sample:
    """A conversation's tokens, and the one that follows each. Only the replies count."""
    tokens = form.encode(messages, ask=False)
    wanted = [IGNORED] * len(tokens)
    for number, message in enumerate(messages):
        if number and message["role"] == "assistant":
            start = len(form.encode(messages[:number], ask=True))
            stop = tokens.index(form.end, start) + 1
            wanted[start:stop] = tokens[start:stop]
    return tokens[:-1], wanted[1:]


def train(model: Llama[E], samples: Sequence[Sample], epochs: int, batch_size: int, lr: float) -> Iterator[float]:
    """Train what is not frozen, and yield each epoch's mean loss."""
    longest = max((len(tokens) for tokens, _ in samples), default=0)
    if not 0 < longest <= model.config.context:
        raise ValueError(f"the longest conversation has {longest} tokens: the model takes 1 to {model.config.context}")
    batches = st.data.Batches(samples, Pair, batch_size=batch_size, pad_value=(0, IGNORED), pad_multiple=16)
    optimizer = optim.AdamW(model, lr=lr, weight_decay=0)

    @st.jit
    def step(tokens: Tokens[NoneTape], following: Tokens[NoneTape]) -> Tensor[Rank0]:
        loss = nn.cross_entropy(model(tokens.trace(train=True)).to_dtype(f32), following, ignore_index=IGNORED)
        optimizer.update(loss.backward().clip_norm(1.0, model))
        return loss.detach()

    for _ in range(epochs):
        yield sum(step(*batch).item() for batch in tqdm(batches, leave=False)) / len(batches)


def main(arguments: list[str] | None = None) -> None:
    parser = parser_with_model(__doc__)
    parser.add_argument("conversations", type=Path)
    parser.add_argument("adapters", type=Path, help="saved after each epoch")
    parser.add_argument("--rank", type=int, default=8)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--lr", type=float, default=2e-3)
    options = parser.parse_args(arguments)
    if options.epochs < 1:
        parser.error("--epochs is at least 1")
    st.seed(0)
    try:
        form = Format(folder := download(options.model))
        samples = [as_sample(messages, form) for messages in read_conversations(options.conversations)]
        model = load(folder, options.weights)
        adapters = model.adapt(options.rank)
        for epoch, loss in enumerate(train(model, samples, options.epochs, options.batch_size, options.lr), 1):
            st.save(adapters, options.adapters)
            print(f"epoch {epoch}: loss {loss:.3f}", flush=True)
    except (OSError, ValueError) as error:
        raise SystemExit(error) from error


if __name__ == "__main__":
    main()
