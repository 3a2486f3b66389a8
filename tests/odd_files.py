"""Image files that are legal or common, but easy to misread. Each comes with its right picture."""

import struct

import numpy as np
import photos
import pillow_heif
import pyvips
from PIL import Image, ImageCms, PngImagePlugin

pillow_heif.register_heif_opener()
RGB = np.asarray(photos.picture((120, 140, 100), 0, (48, 32)))
GREY = np.linspace(0, 255, 32 * 48).round().astype(np.uint8).reshape(32, 48)


def saved(pixels, kind, **options):
    return photos.encoded(Image.fromarray(pixels), kind, **options)


def through_libvips(pixels, suffix, **options):
    space = {np.uint8: "srgb", np.uint16: "rgb16"}[pixels.dtype.type]
    return pyvips.Image.new_from_array(pixels, interpretation=space).write_to_buffer(
        suffix, **options
    )


def directory(tags, offset):
    """Returns a TIFF directory that starts at `offset`. A value is text or a list of shorts."""
    table, heap = b"", b""
    for tag, value in sorted(tags.items()):
        is_text = isinstance(value, bytes)
        data = value if is_text else np.array(value, "<u2").tobytes()
        if len(data) > 4:
            data, heap = struct.pack("<I", offset + 6 + 12 * len(tags) + len(heap)), heap + data
        table += struct.pack("<HHI4s", tag, 2 if is_text else 3, len(value), data)
    return struct.pack("<H", len(tags)) + table + bytes(4) + heap


def tiff(shape, bits, strips, bands=1, **more):
    """Returns an uncompressed TIFF. Several strips are one plane each."""
    lengths = [len(strip) for strip in strips]
    tags = {256: [shape[1]], 257: [shape[0]], 258: [bits] * bands, 259: [1], 277: [bands]}
    tags |= {262: [2 if bands > 2 else 1], 278: [shape[0]], 279: lengths}
    tags |= {273: 8 + np.cumsum([0, *lengths[:-1]]), 284: [2 if strips[1:] else 1]}
    tags |= {int(name[1:]): value for name, value in more.items()}
    end = 8 + sum(lengths)
    return b"II*\0" + struct.pack("<I", end) + b"".join(strips) + directory(tags, end)


def widened(pixels, factor=257):
    return pixels.astype("<u2") * factor


def packed_12_bits(grey):
    a, b = widened(grey, 16).reshape(-1, 2).T
    return np.stack([a >> 4, (a & 15) << 4 | b >> 8, b & 255], 1).astype(np.uint8).tobytes()


def png_text(key, text):
    info = PngImagePlugin.PngInfo()
    info.add_text(key, text)
    return info


def srgb_profile():
    return ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def swapped_profile():
    """Returns a profile under which the first channel is blue and the last is red."""
    return srgb_profile().replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?X", b"bX")


def files():
    """Returns each file's content and its right pixels, by name."""
    sideways, shape, reversed_ = np.rot90(RGB), GREY.shape, RGB[..., ::-1]
    exif = b"Exif\0\0II*\0\x08\0\0\0" + directory({274: [6], 282: b"72\0"}, 8)
    raw_exif = png_text("Raw profile type exif", f"\nexif\n{len(exif)}\n{exif.hex()}\n")
    xmp = png_text("XML:com.adobe.xmp", '<x tiff:Orientation="6"/>')
    planes = [widened(plane).tobytes() for plane in RGB.transpose(2, 0, 1)]
    infrared = np.dstack([RGB, GREY]).tobytes()
    swapped = {"icc_profile": swapped_profile()}
    return {
        "mistyped-exif.jpg": (saved(sideways, "JPEG", quality=98, exif=exif), RGB),
        "no-end-marker.jpg": (saved(RGB, "JPEG", quality=98)[:-2], RGB),
        "text-named-exif.png": (saved(RGB, "PNG", pnginfo=png_text("exif", "words")), RGB),
        "exif-in-text.png": (saved(sideways, "PNG", pnginfo=raw_exif), RGB),
        "turned-in-xmp.png": (saved(sideways, "PNG", pnginfo=xmp), RGB),
        "large-bad-profile.png": (saved(RGB, "PNG", icc_profile=bytes(2**21)), RGB),
        "long-text.png": (saved(RGB, "PNG", pnginfo=png_text("prompt", "x" * 2**21)), RGB),
        **{
            f"{bits}-bit-sensor.png": (saved(widened(GREY, 2 ** (bits - 8)), "PNG"), GREY)
            for bits in (8, 10, 12, 14)
        },
        "12-bit-colour.png": (through_libvips(widened(RGB, 16), ".png"), RGB),
        "dark-16-bit.png": (saved(widened(GREY // 20), "PNG"), GREY // 20),
        "float-past-one.tif": (saved(np.float32(GREY / 251), "TIFF"), GREY),
        "grey-sideways.tif": (tiff(shape[::-1], 8, [np.rot90(GREY).tobytes()], t274=[6]), GREY),
        "declared-12-bit.tif": (tiff(shape, 12, [packed_12_bits(GREY)]), GREY),
        "dark-12-bit.tif": (tiff(shape, 12, [packed_12_bits(GREY // 8)]), GREY // 8),
        "white-is-zero.tif": (tiff(shape, 16, [widened(~GREY).tobytes()], t262=[0]), GREY),
        "planes.tif": (tiff(shape, 16, planes, bands=3), RGB),
        "infrared.tif": (tiff(shape, 8, [infrared], bands=4, t338=[0]), RGB),
        "tiled-bigtiff.tif": (through_libvips(RGB, ".tif", tile=True, bigtiff=True), RGB),
        "zstd.tif": (saved(RGB, "TIFF", compression="zstd"), RGB),
        "lab.tif": (photos.encoded(Image.fromarray(RGB).convert("LAB"), "TIFF"), RGB),
        "profile.jpg": (saved(reversed_, "JPEG", quality=98, **swapped), RGB),
        "profile.png": (saved(reversed_, "PNG", **swapped), RGB),
        "profile.heic": (saved(reversed_, "HEIF", quality=95, **swapped), RGB),
    }
