"""Compiles models, and runs them on ONNX Runtime, OpenVINO or torch."""
