"""Connectionist temporal classification on values: the sum over all alignments of frames with labels."""

from math import inf

from ..autodiff.loops import scanned
from ..primitives import elementwise as op
from ..primitives.addresses import counted
from ..primitives.indexing import gather, refusal
from ..primitives.layout import concatenate, full, move_axis, narrow, reshape
from ..primitives.values import TAPED, Value, flags_of
from ..shapes.varying import interval
from ..tensor.operands import kept, positions_in
from ..tensor.operations.arithmetic import log_add_exp

_refuse_frames = refusal(ValueError, "the input_lengths of ctc_loss must be from 0 to the number of frames")
_refuse_counts = refusal(ValueError, "the target_lengths of ctc_loss must be from 0 to the length of the target")
_refuse_blanks = refusal(ValueError, "a target of ctc_loss holds the blank: if that is padding, give target_lengths")


def _after(first: float, x: Value) -> Value:
    """Each row with one more element in front."""
    return concatenate([full((x.shape[0], 1), first, x.dtype), x], 1)


def spelling(blank: int, scores: Value, labels: Value, frames: Value, counts: Value) -> list[Value]:
    """The log-likelihood of each row of labels, from scores of (batch, time, classes) and the lengths of both."""
    (batch, time, classes), length = scores.shape, labels.shape[1]
    is_real = counted(length, 1, 2) < reshape(counts, (batch, 1))
    kept(_refuse_frames((frames < 0) | (frames > time)))
    kept(_refuse_counts((counts < 0) | (counts > length)))
    kept(_refuse_blanks(is_real & (labels == blank)))
    labels = positions_in("ctc_loss", op.where(is_real, labels, blank), classes, wrap=False)
    repeats = labels == narrow(_after(blank, labels), 1, interval(0, length))

    # At place i, the alignments so far that have spelt i labels and end in a blank, and those that end in label i.
    def step(in_blank: Value, in_label: Value, of_blank: Value, of_label: Value, goes_on: Value) -> list[Value]:
        spelt = log_add_exp(in_blank, _after(-inf, in_label))
        entering = op.where(repeats, *(narrow(one, 1, interval(0, length)) for one in (in_blank, spelt)))
        new = spelt + of_blank, log_add_exp(in_label, entering) + of_label
        return [op.where(goes_on, one, old) for one, old in zip(new, (in_blank, in_label))]

    nowhere = full((batch, length), -inf, scores.dtype)
    of_blanks = move_axis(narrow(scores, 2, range(blank, blank + 1)), 1, 0)
    of_labels = gather(scores, counted(batch, 1, 3), counted(time, 0, 3), reshape(labels, (1, batch, length)))
    running = counted(time, 0, 3) < reshape(frames, (1, batch, 1))
    in_blank, in_label = scanned(step, [_after(0, nowhere), nowhere], [of_blanks, of_labels, running], time)
    ends = counted(batch, 0, 1), op.minimum(op.maximum(counts, 0), length)
    likelihood = log_add_exp(gather(in_blank, *ends), gather(_after(-inf, in_label), *ends))
    # Comparisons have dropped the lengths' tape, which the result must carry.
    return [likelihood + op.cast(frames * 0, scores.dtype) if flags_of(frames) & TAPED else likelihood]
