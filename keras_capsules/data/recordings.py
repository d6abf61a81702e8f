"""From the recordings that a reader found to a model's inputs: on common channels and rates, and cut into windows."""

import collections
import dataclasses
import functools
import hashlib
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from keras_capsules._utils import checks
from keras_capsules._utils.errors import DataError
from keras_capsules._utils.log import progress, some
from keras_capsules.data.dataset import Split
from keras_capsules.data.formats.raw_data import Part
from keras_capsules.data.formats.readings import Request
from keras_capsules.data.formats.recordings import files
from keras_capsules.data.formats.recordings.recording import picked, resampled
from keras_capsules.data.formats.tables.cells import plain
from keras_capsules.data.recording_file import RecordingFile, Stored, Windows
from keras_capsules.preprocessing import glitches, windowing
from keras_capsules.preprocessing.kinds.signal import Signal, lengths
from keras_capsules.preprocessing.kinds.table import KINDS
from keras_capsules.preprocessing.preprocessor import Preprocessor

MOSTLY_PADDING = 8  # times the median recording, from which a model's length is worth a word


@dataclasses.dataclass
class _Item:
    """One recording. `values` has all its steps and channels, of which a model gets the `columns`."""

    name: str
    row: int  # in its part
    values: Stored | np.ndarray
    channels: tuple[str, ...] = ()
    rate: float | None = None
    columns: list[int] | slice = dataclasses.field(default_factory=lambda: slice(None))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, steps: slice) -> np.ndarray:
        return self.values[steps][:, self.columns]


def _shared_channels(items: Sequence[_Item], request: Request) -> tuple[str, ...]:
    """The names that every file has, in the order of the first. Files that share none are matched by their order."""
    if not (named := [item for item in items if item.channels]):
        return ()
    counts = collections.Counter(name for item in named for name in set(map(plain, item.channels)))
    shared = tuple(name for name in named[0].channels if counts[plain(name)] == len(named))
    if shared and (lost := {x for item in named for x in item.channels if counts[plain(x)] < len(named)}):
        lacking = min(named, key=lambda item: len(item.channels)).name
        request.warnings.append(
            f"Only the channels {some(shared)} are used, since some files, such as {lacking}, lack "
            f"{some(sorted(lost))}. To use those too, leave out such files with --exclude."
        )
    return shared


class Reader:
    """Reads the parts of one source, of which the first is the one that a new model learns from."""

    def __init__(self, parts: Mapping[str, Part], request: Request, shown: Callable[[str], str]) -> None:
        kind = request.kind or KINDS["signal"]
        assert isinstance(kind, Signal)
        self.kind, self._parts, self._request, self._shown = kind, parts, request, shown
        self._file = RecordingFile()

    def _from_files(self, paths: Sequence[str]) -> list[_Item]:
        items, failures, request = [], {}, self._request
        for row, path in enumerate(progress(paths, "Reading recordings")):
            try:
                values, channels, rate = files.read(Path(path), self.kind.name == "audio", request.channels)
                items.append(_Item(self._shown(path), row, self._file.store(values), channels, rate))
            except (DataError, PermissionError, FileNotFoundError) as error:
                failures[path] = str(error)
        if not request.get("skip_unreadable") and failures or not items:
            raise DataError(f"{some(list(failures.values()), ' ', 3)} --skip-unreadable leaves such files out.")
        for path, failure in failures.items():
            request.leave_out(failure.replace(path, "it").removesuffix("."), [path])
        return items

    @functools.cached_property
    def _items(self) -> dict[str, list[_Item]]:
        return {
            split: [
                _Item(str(row), row, x[:end]) for row, (x, end) in enumerate(zip(part.inputs, lengths(part.inputs)))
            ]
            if isinstance(part.inputs, np.ndarray)
            else self._from_files(part.files)
            for split, part in self._parts.items()
        }

    def _fitted(self, item: _Item, names: Sequence[str], count: int, rate: float | None) -> _Item:
        """With these channels, at this rate."""
        item = dataclasses.replace(item, columns=picked(item.channels, item.values.shape[1], names, count, item.name))
        if not item.rate or not rate or item.rate == rate:
            return item
        return _Item(item.name, item.row, self._file.store(resampled(item[:], item.rate, rate, Path(item.name))))

    def _window(self) -> int | None:
        if (window := self._request.get("window")) and checks.whole("window", window) < self.kind.fewest_steps:
            raise ValueError(
                f"--window counts steps, and must be {self.kind.fewest_steps:,} or more for {self.kind.plural}, but is "
                f"{window}." + " A second of sound has 16000." * (self.kind.name == "audio")
            )
        return window

    @functools.cached_property
    def _for_new_model(self) -> tuple[Preprocessor, dict[str, list[_Item]]]:
        everything, request = [item for items in self._items.values() for item in items], self._request
        names = request.channel_names or _shared_channels(everything, request)
        count = len(names) or statistics.mode(item.values.shape[1] for item in everything)
        if self.kind.name == "audio" and count > 1:
            raise DataError(f"Sound in arrays or tables must have one channel at 16 kHz, but these have {count}.")
        rates = [item.rate for item in everything if item.rate]
        rate = self.kind.preprocessing(0).sample_rate or (statistics.mode(rates) if rates else None)
        if set(rates) - {rate}:
            request.notes.append(f"The recordings are resampled to {rate:g} steps a second.")
        parts = {split: [self._fitted(x, names, count, rate) for x in items] for split, items in self._items.items()}
        low, high = self._without_glitches(parts)
        sizes = [len(item) for items in parts.values() for item in items]
        steps = self._window() or self.kind.model_steps(sizes, count)
        if steps > MOSTLY_PADDING * np.median(sizes) and "window" not in request.settings:
            request.warnings.append(
                f"The model takes {steps:,} steps, but half of the recordings have {np.median(sizes):,.0f} or fewer. "
                "A network that trains from scratch may then see too little of them. --window sets the length."
            )
        is_windowed = 2 * sum(size > steps for size in sizes) >= len(sizes)
        facts = {"channels": names, "sample_rate": rate, "windowed": is_windowed}
        preprocessing = dataclasses.replace(self.kind.preprocessing(min(steps, *sizes)), **facts)  # type: ignore[arg-type]
        return Preprocessor((steps, count), self.kind.value_range(low, high), preprocessing, self.kind.name), parts

    def _without_glitches(self, parts: Mapping[str, list[_Item]]) -> tuple[float, float]:
        """Mends the recordings that have any, and returns the lowest and the highest training value."""
        items, trained = [item for each in parts.values() for item in each], len(next(iter(parts.values())))
        extremes, mended = np.array([glitches.extremes(item[:]) for item in items]), []
        usual = glitches.usual_range(extremes[:trained])
        for index in np.flatnonzero(glitches.are_far(extremes, usual).any(axis=(1, 2)) & (self.kind.name != "audio")):
            if (values := glitches.mended((item := items[index])[:], usual)) is not None:
                item.values, item.columns, extremes[index] = values, slice(None), glitches.extremes(values)
                mended.append(item.name)
        if mended:
            self._request.warnings.append(
                f"A few values of the recordings {some(mended)} lie over {glitches.FAR} times the usual range outside "
                "it. They are taken for glitches, and clipped. Write NaN for a missing value."
            )
        return float(np.nanmin(extremes[:trained])), float(np.nanmax(extremes[:trained]))

    def inferred(self) -> Preprocessor:
        """The input for a new model."""
        return self._for_new_model[0]

    def first_labels(self, labels: Mapping[str, np.ndarray]) -> np.ndarray:
        """About those of the first part's inputs, for a new model."""
        (name, items), steps = next(iter(self._for_new_model[1].items())), self.inferred().shape[0]
        return labels[name][[item.row for item in items for _ in windowing.spans(len(item), steps)]]

    def _for_model(self, preprocessor: Preprocessor) -> dict[str, list[_Item]]:
        (steps, count), stored = preprocessor.shape, preprocessor.preprocessing
        if self._window() not in (None, steps):
            self._request.warnings.append(f"--window has no effect: the model takes {steps or 'any number of'} steps.")
        return {
            split: [self._fitted(item, stored.channels, count, stored.sample_rate) for item in items]
            for split, items in self._items.items()
        }

    def _split(self, name: str, items: list[_Item], labels: np.ndarray, preprocessor: Preprocessor) -> Split:
        part, (steps, count) = self._parts[name], preprocessor.shape
        rows, groups = [item.row for item in items], np.array(part.groups or [""] * len(labels), object)
        if not steps or preprocessor.preprocessing.fit != "pad":  # the model resamples each recording as a whole
            whole = Windows([(item, (0, len(item))) for item in items], (max(map(len, items)), count))[:]
            given, names = groups[rows] if part.groups else None, [item.name for item in items]
            return Split(preprocessor.fitted_arrays(whole), labels[rows], names, given, source=whole)
        preprocessor.kind.warn_of_lengths(min(map(len, items)), preprocessor.preprocessing)
        has_groups = self._request.settings.get("group_column", "").lower() != "none"
        windows, names, identities = list[tuple[_Item, windowing.Span]](), list[str](), {}
        for item in items:
            if len(spans := windowing.spans(len(item), steps)) > 1:
                spans = [span for span in spans if not glitches.is_flat(item[slice(*span)])] or spans[:1]
                if (
                    not groups[item.row] and has_groups
                ):  # it is known by its content, since another source may have its name
                    groups[item.row] = item.name if part.files else f"{name} recording {item.name}"
                    identities[groups[item.row]] = hashlib.sha256(np.ascontiguousarray(item[:]).data).hexdigest()
            windows += [(item, span) for span in spans]
            names += [item.name if len(item) <= steps else f"{item.name}[{start}:{stop}]" for start, stop in spans]
        rows = [item.row for item, _ in windows]
        given = groups[rows] if any(groups) else None
        split = Split(Windows(windows, (steps, count)), labels[rows], names, given, identities=identities)
        split.has_known_groups = self._request.has_known_groups or not part.groups
        return split

    def read(
        self, labels: Mapping[str, np.ndarray], given: Preprocessor | None
    ) -> tuple[Preprocessor, dict[str, Split], collections.Counter[tuple[int, ...]]]:
        """The model's input, which is `given` or else inferred; the splits; and the recordings' own shapes."""
        preprocessor, parts = self._for_new_model if given is None else (given, self._for_model(given))
        splits = {name: self._split(name, items, labels[name], preprocessor) for name, items in parts.items()}
        steps, sizes = preprocessor.shape[0], [len(item) for items in parts.values() for item in items]
        if preprocessor.preprocessing.fit == "pad" and steps and (cut := sum(size > steps for size in sizes)):
            windows = sum(map(len, splits.values())) - len(sizes) + cut
            self._request.notes.append(
                f"Cut {cut:,} of {len(sizes):,} recordings into {windows:,} windows of {steps:,} steps. Each window is "
                "an input with its recording's label, and those of one recording stay in one split."
            )
        return preprocessor, splits, collections.Counter((size, preprocessor.shape[1]) for size in sizes)
