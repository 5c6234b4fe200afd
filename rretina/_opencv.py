"""Raises OpenCV's size limit, which it reads once, when it is first imported. So the package imports this first."""

import os

MAX_PIXELS = 2**31

os.environ.setdefault("OPENCV_IO_MAX_IMAGE_PIXELS", str(MAX_PIXELS))
