"""Using a trained model: on frames, on a data set, or as an ONNX file."""
