"""The public operations, by family. Importing a module attaches its methods to `Tensor`."""

from . import (
    activations as activations,
    arithmetic as arithmetic,
    arrays as arrays,
    complex_parts as complex_parts,
    draws as draws,
    elementwise as elementwise,
    interchange as interchange,
    layout as layout,
    products as products,
    reductions as reductions,
    rounding as rounding,
    sampling as sampling,
    softmax as softmax,
    tapes as tapes,
    transfer as transfer,
    trigonometry as trigonometry,
)
