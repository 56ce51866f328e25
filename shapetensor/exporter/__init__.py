"""Writing a model as an ONNX file."""

from .errors import ExportError as ExportError
from .exporting import export as export
