"""The image formats that a file's first bytes tell, by GDAL's names for them."""

_SIGNATURES = {
    "GTiff": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "PNG": (b"\x89PNG",),
    "JPEG": (b"\xff\xd8",),
    "BMP": (b"BM",),
    "JP2OpenJPEG": (b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51"),
    "NITF": (b"NITF", b"NSIF"),
    "HFA": (b"EHFA_HEADER_TAG",),
}


def detect_driver(start: bytes) -> str | None:
    return next((driver for driver, marks in _SIGNATURES.items() if start.startswith(marks)), None)
