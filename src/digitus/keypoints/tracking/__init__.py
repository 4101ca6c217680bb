"""Following keypoints through time. Like `runtime`, it needs only NumPy and onnxruntime to run an ONNX file."""
