"""Writing a model as an ONNX file."""

from .errors import ExportError as ExportError
from .models import export as export
