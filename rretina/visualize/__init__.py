"""Internal: pictures of labels and detections."""
