"""Looking inside a model keeps its types."""

from typing import assert_type

import shapetensor as st
from shapetensor import Dim, L, Tensor, nn, optim


class Batch(Dim): ...


dev = st.Cpu()
model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
optimizer = optim.AdamW(model, skip_nonfinite=True)
x = dev.ones((Batch(3), 4))


@st.jit
def step(x: Tensor[tuple[Batch, L[4]]], scale: float) -> Tensor[tuple[()]]:
    loss = model(x.trace(train=True)).square().mean() * scale
    st.debug.print("loss {:.3f} at {scale}", loss, scale=scale)
    st.debug.check(x < 100, "an input is too large")
    st.debug.check(loss >= 0, "the loss is {}", loss)
    optimizer.update(loss.backward())
    return loss.detach()


with st.debug.nans(), st.debug.eager(), st.debug.full_tracebacks(), st.debug.watch(model, "0", keep=None) as seen:
    loss = step(x, 1.0)
assert_type(loss, Tensor[tuple[()]])
assert_type(seen, st.debug.Seen)
assert seen.gradients["0"].shape == (3, 8)
assert_type(st.profile(step, x, scale=1.0).rows[0].seconds, float)
assert_type(st.profile(model, x).table(depth=1), str)
assert_type(nn.summary(model, x).parameters, int)
assert optimizer.skipped.item() == 0
assert model(x.trace()).sum().backward().by_path(model)["0.bias"].shape == (8,)
