"""Linear algebra on the last two axes, batched over the others, for floats and complex numbers.

Half precision is computed as `f32`. A matrix that has no answer raises `LinAlgError`, also under `jit`.
"""

from ..primitives.linalg.stacks import LinAlgError as LinAlgError
from .decompositions import (
    eig as eig,
    eigh as eigh,
    eigvals as eigvals,
    eigvalsh as eigvalsh,
    qr as qr,
    svd as svd,
    svdvals as svdvals,
)
from .determinants import det as det, logdet as logdet, slogdet as slogdet
from .elimination import lu as lu
from .functions import (
    expm as expm,
    matrix_power as matrix_power,
    solve_continuous_lyapunov as solve_continuous_lyapunov,
)
from .least_squares import lstsq as lstsq, matrix_rank as matrix_rank, pinv as pinv
from .norms import norm as norm
from .structure import symmetric as symmetric, trace as trace
from .systems import (
    cho_solve as cho_solve,
    cholesky as cholesky,
    inv as inv,
    solve as solve,
    solve_triangular as solve_triangular,
)
from .vectors import cross as cross
