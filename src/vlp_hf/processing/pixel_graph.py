"""An image processor's resizing and normalising as an ONNX graph, for programs that have no torch."""

from pathlib import Path

from PIL import Image

from vlp_hf.processing.pixels import PixelImageProcessor

# With `antialias` and `exclude_outside`, these are Pillow's filters.
FILTERS: dict[int, str] = {
    Image.Resampling.BICUBIC: 'mode = "cubic", cubic_coeff_a = -0.5',
    Image.Resampling.BILINEAR: 'mode = "linear"',
}

_GRAPH = """
<ir_version: 10, opset_import: ["": 18]>
pixels (uint8[height, width, 3] image) => (float[1, 3, rows, columns] pixel_values, bool[1, rows, columns] pixel_mask)
<{constants}> {{
    sides_as_integers = Shape <end = 2> (image)
    sides = Cast <to = 11> (sides_as_integers)
    {sizing}
    size = Cast <to = 7> (new_sides)
    levels = Cast <to = 1> (image)
    channels = Transpose <perm = [2, 0, 1]> (levels)
    batch = Unsqueeze (channels, first_axis)
    leading = Shape <end = 2> (batch)
    shape = Concat <axis = 0> (leading, size)
    resized = Resize <{resample}, antialias = 1, exclude_outside = 1> (batch, , , shape)
    seen = {crop}
    clipped = Clip (seen, black, white)
    rounded = Round (clipped)
    centred = Sub (rounded, mean)
    pixel_values = Div (centred, std)
    darkest = ReduceMin <keepdims = 0> (clipped, channel_axis)
    pixel_mask = GreaterOrEqual (darkest, black)
}}
"""
_FIXED = "new_sides = Cast <to = 11> (fixed_size)"
_COVERING = """
    wanted = Cast <to = 11> (fixed_size)
    scales = Div (wanted, sides)
    scale = ReduceMax (scales)
    scaled = Mul (sides, scale)
    nudged = Add (scaled, tiny)
    new_sides = Floor (nudged)
"""
_WITHIN_EDGES = """
    shorter = ReduceMin (sides)
    longer = ReduceMax (sides)
    for_shorter = Div (shortest_edge, shorter)
    for_longer = Div (longest_edge, longer)
    scale = Min (for_shorter, for_longer)
    scaled = Mul (sides, scale)
    nudged = Sum (scaled, half, tiny)
    nearest = Floor (nudged)
    fraction = Div (nearest, divisor)
    whole = Floor (fraction)
    count = Max (whole, one)
    new_sides = Mul (count, divisor)
"""


def save_pixel_graph(processor: PixelImageProcessor, path: Path) -> None:
    """The graph takes one upright RGB `image` `(height, width, 3)`, and gives `pixel_values` and `pixel_mask`."""
    import onnx

    size = processor.size
    constants = ["float black = {0}", "float white = {255}", "int64[1] first_axis = {0}", "int64[1] channel_axis = {1}"]
    for name, values in (("mean", processor.image_mean), ("std", processor.image_std)):
        constants.append(f"float[3, 1, 1] {name} = {{{', '.join(str(255.0 * value) for value in values)}}}")
    if "height" in size:
        sizing = _COVERING if processor.do_center_crop else _FIXED
        constants.append(f"int64[2] fixed_size = {{{size['height']}, {size['width']}}}")
    else:
        sizing = _WITHIN_EDGES
    numbers = size | {"divisor": processor.size_divisor, "one": 1, "half": 0.5, "tiny": 1e-9}
    constants += [f"double {name} = {{{value:.9f}}}" for name, value in numbers.items() if name in sizing]
    crop = "CenterCropPad <axes = [2, 3]> (resized, fixed_size)" if processor.do_center_crop else "Identity (resized)"
    text = _GRAPH.format(constants=", ".join(constants), sizing=sizing, resample=FILTERS[processor.resample], crop=crop)
    onnx.save(onnx.parser.parse_model(text), path)
