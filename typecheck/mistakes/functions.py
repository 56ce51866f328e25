"""Special functions, searches, counts and draws."""

import shapetensor as st
from shapetensor import fft, linalg, special
from typecheck.tensors import column, counts, labels, matrix, row, x

# plugin: gammaln needs a float tensor, not i64: convert it with to_dtype()
special.gammaln(counts)

# plugin: cannot apply betaln to (Batch, 4) and (Batch,): 4 is not Batch; broadcast_like() adds axes, and only a One stretches
special.betaln(x, column)

# plugin: lshift needs an integer tensor, not f32: convert it with to_dtype()
x << 1

# plugin: cannot interp between positions (4,) and values (Batch,): 4 is not Batch
st.interp(x, row, column)

# plugin: cannot search the rows of (4, 6) for (Batch, 4): in the leading axes, 4 is not Batch
matrix.searchsorted(x)

# plugin: bincount takes a vector, not (Batch, 4): flatten() it, or use st.vmap for its rows
counts.bincount()

# plugin: cannot count (Batch,) with weights (4,): Batch is not 4
labels.bincount(row)

# plugin: (Batch, 4) has no axis 2
x.quantile(0.5, 2)

# plugin: cannot tensordot (Batch, 4) and (Batch, 4): 4 is not Batch
st.tensordot(x, x, 1)

# plugin: meshgrid takes vectors, not (4,) and (Batch, 4): flatten() them
st.meshgrid(row, x)

# plugin: cross needs vectors of 3 elements along axis -1, not (4,) and (4,)
linalg.cross(row, row)

# plugin: stft cannot take (4,): it is shorter than a frame of 8
fft.stft(row, 8, center=False)

# plugin: sample_poisson needs a float tensor, not i64: convert it with to_dtype()
counts.sample_poisson()
