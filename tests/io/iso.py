"""Build ISO/IEC 19794-6 records from the field layouts of the 2005 and 2011 editions."""

import struct

from osiriskit.io.images.codecs import encode_image

LABELS_BY_SIDE = {"": 0, "R": 1, "L": 2}


def _encode_payload(image, suffix):
    is_raw = suffix == "raw"
    return (
        image.astype(image.dtype.newbyteorder(">")).tobytes()
        if is_raw
        else encode_image(image, suffix)
    )


def _encode_roll(degrees):
    return 0xFFFF if degrees is None else round(65536 * degrees / 360) % 65536


def make_record_2011(*eyes, suffix=".png", properties=0, roll_degrees=None):
    """Return a record of `eyes`, each `(side, image, *qualities)`."""
    body, image_format = b"", {"raw": 2, ".jp2": 10, ".png": 14}[suffix]
    for image_number, (side, image, *qualities) in enumerate(eyes, 1):
        data = _encode_payload(image, suffix)
        header = bytes(14) + bytes([len(qualities)])
        header += b"".join(struct.pack(">B4x", quality) for quality in qualities)
        header += struct.pack(
            ">HBBBB", image_number, LABELS_BY_SIDE[side], 1, image_format, properties
        )
        header += struct.pack(">HHB2x", *image.shape[1::-1], 8 * image.itemsize)
        header += struct.pack(">H14xI", _encode_roll(roll_degrees), len(data))
        body += struct.pack(">I", 4 + len(header) + len(data)) + header + data
    side_count = len({eye[0] for eye in eyes} - {""})
    return b"IIR\x00020\x00" + struct.pack(">IHBB", 16 + len(body), len(eyes), 0, side_count) + body


def make_record_2005(*eyes, suffix="raw", properties=0, polar=0, roll_degrees=None):
    """Return a record of `eyes`, each `(side, *images)`."""
    body, first_image = b"", eyes[0][1]
    for side, *images in eyes:
        body += struct.pack(">BH", LABELS_BY_SIDE[side], len(images))
        for image_number, data in enumerate(
            (_encode_payload(image, suffix) for image in images), 1
        ):
            body += (
                struct.pack(
                    ">HBHHI", image_number, 80, _encode_roll(roll_degrees), 0xFFFF, len(data)
                )
                + data
            )
    image_format = {"raw": 2, ".jpg": 6, ".jp2": 14}[suffix] + 2 * (first_image.ndim == 3)
    header = struct.pack(">IHBHHHH", 45 + len(body), 0, len(eyes), 45, properties, 0, image_format)
    header += struct.pack(">HHBB16x", *first_image.shape[1::-1], 8 * first_image.itemsize, polar)
    return b"IIR\x00010\x00" + header + body
