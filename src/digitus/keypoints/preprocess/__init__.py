"""From a dataset to samples: synchronisation, labels, splits, frame reduction, stabilisation and the cache."""
