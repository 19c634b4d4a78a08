"""The audio of scored clips in a data folder, opened only when the report shows one."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from firstshot.common.audio.reading import Audio, open_audio
from firstshot.common.dcase.clip_names import parse_name
from firstshot.common.dcase.data_sources import find_machines
from firstshot.common.dcase.editions import SPLITS
from firstshot.common.dcase.layout import test_files
from firstshot.common.dcase.score_files import ScoreFolder
from firstshot.common.errors import InputError


class ClipFiles(Mapping[tuple[str, str], Audio]):
    """By machine and clip name. `data` is whatever `run --data` takes."""

    def __init__(self, data: Path, folders: Sequence[ScoreFolder]) -> None:
        self._files: dict[tuple[str, str], Path] = {}
        self._channel = next((folder.record.channel for folder in folders if folder.record), 0)
        sets = {(split, each.edition.year) for each in folders for split in SPLITS if each.split in (split, None)}
        errors = []
        for split, year in sorted(sets):
            try:
                self._add(find_machines(data, split, year, ()))
            except InputError as error:  # it may still hold the other split
                errors.append(error)
        scored = {(unit.machine, clip.name) for each in folders for unit in each.units for clip in unit.scores}
        if not scored & self._files.keys():
            raise errors[0] if errors else InputError(f"{data} holds none of the scored clips. Check --data.")

    def __getitem__(self, clip: tuple[str, str]) -> Audio:
        return open_audio(self._files[clip], self._channel)

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)

    def _add(self, machines: Mapping[str, Path]) -> None:
        for machine, folder in machines.items():
            for path in test_files(folder):
                if clip := parse_name(path.name):
                    self._files[machine, clip.name] = path
