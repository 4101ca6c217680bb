"""3D keypoints from fixed RGB-D cameras. Data flows one way: files, dataset, cache, model, run, predictions."""
