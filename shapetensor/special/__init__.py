"""Special functions of floats, under SciPy's names. Each keeps its digits in the tails, and so does its gradient."""

from .gamma import betaln as betaln, digamma as digamma, gammaln as gammaln, polygamma as polygamma
from .logarithms import log_expit as log_expit, logit as logit, xlog1py as xlog1py, xlogy as xlogy
from .normal import erfc as erfc, erfinv as erfinv, log_ndtr as log_ndtr, ndtr as ndtr, ndtri as ndtri
