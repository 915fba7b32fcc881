"""Disables the telemetry of the model libraries."""

import os
import sys


def disable_telemetry() -> None:
    """Disable telemetry for this process. Call this before importing Hugging Face, ONNX Runtime or OpenVINO."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    # OpenVINO and NNCF use a stub when this import fails.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
