"""What is done to inputs before a model sees them.

Inputs that the user has prepared stay unchanged: ids that the model looks up in an embedding, and values that are
already near unit scale. Pixels are divided by their range. Anything else is standardized per feature or per channel.
"""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ..shared.arrays import Array
from ..shared.storage.run_folder import Json
from .dataset import Dataset
from .input_statistics import AxisStatistics, InputStatistics, largest_magnitude

ScalingMethod = Literal["lookup", "none", "range", "standardize", "table"]
# What a model does with its inputs: it computes with them, looks them up in an embedding, or does each with some.
InputUse = Literal["values", "ids", "ids and values"]

# A feature or channel is near unit scale within these bounds.
_FARTHEST_MEAN = 2.5
_SMALLEST_DEVIATION = 0.05
_LARGEST_DEVIATION = 3.0
# A two-dimensional row is a series, and no picture, if one side is at most this long and the other twice as long.
_MOST_SERIES_CHANNELS = 16
# An axis holds different units if standardizing along it shrinks the typical deviation this many times.
_DIFFERENT_UNITS = 4.0


@dataclass(frozen=True)
class Scaling:
    """How inputs are prepared: a model sees `(x - offset) / scale`, or int64 ids under the method "lookup".

    Attributes:
        method: Which case of the rule applied.
        note: A sentence that tells the user what was done.
        largest: The largest magnitude in the training rows, against which new rows are checked.
        offset: What is subtracted, in a shape that broadcasts over a row.
        scale: What is divided by, in the same shape.
        inherited: Whether it is that of a run which was begun before this rule existed.
    """

    method: ScalingMethod
    note: str
    largest: float = 1.0
    offset: Array = field(default_factory=lambda: np.array(0, np.float32))
    scale: Array = field(default_factory=lambda: np.array(1, np.float32))
    inherited: bool = False

    def cast(self, x: Array) -> Array:
        """Return `x` in the type that the training loop expects. The loop passes only int64 on unscaled."""
        if self.method == "lookup":
            return x.astype(np.int64, copy=False)
        return x.astype(np.float32) if x.dtype == np.int64 else x

    def apply(self, x: Array) -> Array:
        """Return what the model sees for the rows `x`."""
        x = self.cast(x)
        return x if self.method == "lookup" else np.asarray((x - self.offset) / self.scale)

    def identity(self, shape: tuple[int, ...]) -> Json:
        """Return what this scaling adds to a run's identity.

        That is nothing for the method that the first release applied to all rows of this shape, so that its runs keep
        their identity exactly where today's rule would train them alike.
        """
        return {} if self.method in ("table", _inherited_method(shape)) else {"inputs": self.method}

    def to_json(self) -> Json:
        """Return its keys in the `data` entry of a run's records."""
        record = {"offset": self.offset.tolist(), "scale": self.scale.tolist(), "scaling_note": self.note}
        return record if self.inherited else record | {"scaling": self.method, "largest": self.largest}

    @classmethod
    def from_json(cls, record: Json) -> "Scaling":
        """Read the scaling that a run was trained with, from the `data` entry of its records."""
        if "table" in record:
            return TABLE_SCALING
        offset = np.array(record["offset"], np.float32)
        scale = np.array(record["scale"], np.float32)
        if "scaling" in record:
            return cls(record["scaling"], record["scaling_note"], record["largest"], offset, scale)
        method = _inherited_method(record["shape"])
        done = f"divided by {scale:g}" if method == "range" else "standardized per feature"
        note = f"Inputs were {done}. An earlier flkit began this run and chose that; a new run may scale otherwise."
        return cls(method, note, float(scale.max()), offset, scale, inherited=True)


TABLE_SCALING = Scaling("table", "Numeric columns were standardized, and categories were one-hot encoded.")


def scaling_note(record: Json) -> str:
    """Say what was done to the inputs, given the `data` entry of a run's records."""
    return str(record.get("scaling_note") or Scaling.from_json(record).note)


def scaling_for(data: Dataset, option: str = "auto", use: InputUse = "values") -> Scaling:
    """Decide the scaling of a data set in memory, from its training rows. The arguments are as in `choose_scaling`."""
    if data.table:
        return TABLE_SCALING
    if data.earlier_record and option == "auto":
        return Scaling.from_json(data.earlier_record)
    if data.pixels and option == "auto" and use == "values":
        # The usual case needs no means or variances, which take seconds to measure in a large set of images.
        return _by_range(largest_magnitude(data.x, data.rows["train"]), "Pixels")
    return choose_scaling(InputStatistics.of_dataset(data), option, use)


def choose_scaling(statistics: InputStatistics, option: str = "auto", use: InputUse = "values") -> Scaling:
    """Apply the rule to the statistics of the training rows, which a server pools from its sites.

    Args:
        statistics: The summary of the inputs.
        option: The value of `--scaling`.
        use: What the model does with its inputs.
    """
    largest = statistics.largest
    if option == "range":
        return _by_range(largest, "Inputs")
    if option == "standardize":
        return _standardized(statistics)
    if use == "ids" and statistics.whole:
        return Scaling("lookup", "Inputs reached the model unchanged, as the integer ids that it looks up.", largest)
    if use != "values":
        return Scaling("none", "Inputs reached the model unchanged, because it looks some of them up.", largest)
    if option == "none":
        return Scaling("none", "Inputs reached the model unchanged, as --scaling none asks.", largest)
    if statistics.pixels or (statistics.whole and _look_like_pixels(statistics)):
        return _by_range(largest, "Pixels")
    if _near_unit_scale(statistics):
        return Scaling("none", "Inputs reached the model unchanged, because they are already near unit scale.", largest)
    if _look_like_pixels(statistics):
        return _by_range(largest, "Pixels")
    return _standardized(statistics)


def _inherited_method(shape: tuple[int, ...]) -> ScalingMethod:
    """Return the method of a run whose records name none."""
    return "standardize" if len(shape) == 1 else "range"


def _by_range(largest: float, subject: str) -> Scaling:
    scale = np.array(largest or 1, np.float32)
    return Scaling(
        "range", f"{subject} were divided by {scale:g}, the range of the training rows.", largest, scale=scale
    )


def _standardized(statistics: InputStatistics) -> Scaling:
    axis = _channel_axis(statistics)
    channels = statistics.axes[axis]
    shape = [length if place == axis else 1 for place, length in enumerate(statistics.shape)]
    offset = np.array(channels.mean, np.float32).reshape(shape)
    deviation = channels.deviation.astype(np.float32).reshape(shape)
    count = len(channels.mean)
    if len(shape) == 1:
        how = "per feature"
    elif count == 1:
        how = "as one channel"
    else:
        how = f"in each of {count} channels"
    note = f"Inputs were standardized {how}, with the mean and standard deviation of the training rows."
    return Scaling("standardize", note, statistics.largest, offset, np.where(deviation > 0, deviation, np.float32(1)))


def _channel_axis(statistics: InputStatistics) -> int:
    """Find the axis of a row that holds its features or channels.

    Readers put the channels of an image first. A series is read as an image with one channel, so its own channels are
    on the second or the third axis. The shape suggests which, and the values overrule it where they clearly disagree.
    """
    shape = statistics.shape
    if len(statistics.axes) == 1 or shape[0] > 1:
        return 0
    short = min(shape[1:])
    is_series = short <= _MOST_SERIES_CHANNELS and 2 * short <= max(shape[1:])
    by_shape = shape.index(short, 1) if is_series else 0
    deviations = [_typical_deviation(axis) for axis in statistics.axes]
    by_values = int(np.argmin(deviations))
    return by_values if _DIFFERENT_UNITS * deviations[by_values] < deviations[by_shape] else by_shape


def _typical_deviation(axis: AxisStatistics) -> float:
    """Return the geometric mean of the deviations, leaving out blank margins unless there is nothing else."""
    deviations = axis.deviation
    varying = deviations > 0
    filled = varying & (np.array(axis.background) < 0.9)
    counted = deviations[filled if filled.any() else varying]
    return float(np.exp(np.log(counted).mean())) if len(counted) else np.inf


def _near_unit_scale(statistics: InputStatistics) -> bool:
    """Say whether every feature or channel is of a size that a network can take as it is."""
    channels = statistics.axes[_channel_axis(statistics)]
    deviation = channels.deviation
    # The corners of a flattened image hardly vary, because they are mostly blank and not because their unit is small.
    too_faint = (deviation < _SMALLEST_DEVIATION) & (np.array(channels.background) < 0.5)
    too_large = (deviation > _LARGEST_DEVIATION) | (np.abs(channels.mean) > _FARTHEST_MEAN)
    return bool(deviation.max() >= _SMALLEST_DEVIATION and not too_faint.any() and not too_large.any())


def _look_like_pixels(statistics: InputStatistics) -> bool:
    """Say whether an array is shaped like images, with values of 8 or 16 bits that spread over their range."""
    if len(statistics.shape) != 3 or statistics.negative or _channel_axis(statistics) != 0:
        return False
    deviation = statistics.axes[0].deviation
    in_range = statistics.largest < (2**16 if statistics.whole else 2**8)
    spread_out = deviation[deviation > 0] > statistics.largest / 50
    return bool(in_range and spread_out.all())
