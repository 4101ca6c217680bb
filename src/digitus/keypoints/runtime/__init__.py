"""What using a trained model takes on a robot. Nothing here imports more than NumPy and onnxruntime."""
