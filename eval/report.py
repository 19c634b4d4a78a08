"""`report.html`, one file with no script and nothing to fetch, and the writing of all that `score --out` gives."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from firstshot import __version__
from firstshot.common.audio import clip_media
from firstshot.common.dcase.data_sources import find_machines
from firstshot.common.dcase.editions import SPLITS, Task
from firstshot.common.dcase.layout import test_files
from firstshot.common.dcase.run_record import NOT_PRETRAINED, RunRecord
from firstshot.common.dcase.score_files import ScoreFolder, score_folders
from firstshot.common.errors import InputError
from firstshot.common.state import State
from firstshot.common.storage.cache import Cache, digest
from firstshot.common.storage.code_identity import code_digest
from firstshot.common.storage.files import locked, write_text
from firstshot.eval import figures, tables
from firstshot.eval.exports import REPORT_FILE, require_own_results, result_files, result_names
from firstshot.eval.ranking import Ranking, Standing, distinct_names, rankings
from firstshot.eval.scoring import Result

if TYPE_CHECKING:
    from firstshot.common.audio.reading import Audio

ClipAudio = Callable[[tuple[str, str]], "Audio"]  # from a machine and a clip's name; `KeyError` if it has none

# A run rewrites the report after every system, and a system's plots are drawn only the first time.
_plots: WeakKeyDictionary[Result, Markup] = WeakKeyDictionary()


def report_html(
    rows: Sequence[Standing],
    unscored: Sequence[RunRecord] = (),
    notices: Sequence[str] = (),
    audio: ClipAudio | None = None,
) -> str:
    """`unscored` are systems without metrics, of which the report still gives the cost and the recipe.

    With `audio`, the hardest clips can be seen and played.
    """
    ranked = rankings(rows)
    records = {row.label: record for each in ranked for row in each.rows if (record := row.result.record)}
    records |= {record.system: record for record in unscored}
    pretrained = {label: record for label, record in records.items() if NOT_PRETRAINED not in record.caveats} or records
    page = _environment().get_template("report.html")
    return page.render(
        title=_title(ranked, unscored),
        rankings=ranked,
        year_table=tables.year_table(ranked),
        anchors={row.result: f"system-{number}" for number, row in enumerate(rows, start=1)},
        records=records,
        costs=pretrained,
        folded_costs={label: record for label, record in records.items() if label not in pretrained},
        recipe=_recipe(records, rows),
        foreign=[row.name for row in rows if row.result.record is None],
        notices=notices,
        media_of=partial(_media_of, audio) if audio else None,
        has_own_names=partial(_has_own_names, ranked),
    )


def write_results(
    paths: Sequence[Path], read: Callable[[Sequence[Path]], list[Standing]], out: Path, data: Path | None = None
) -> list[Standing]:
    """Write the standings that `read` makes of the score folders at or in `paths`. `data` holds their audio."""
    require_own_results(out, [REPORT_FILE, *result_names([])])
    # The lock comes before the reading, since `out` may be the folder of a run that is still writing its scores.
    with locked(out):
        folders = [folder for path in paths for folder in score_folders(path)]
        require_own_results(out, result_names(distinct_names(folders)))
        rows = read(folders)
        audio = None if data is None else _audio_in(data, [row.result.folder for row in rows])
        for name, text in (result_files(rows) | {REPORT_FILE: report_html(rows, audio=audio)}).items():
            write_text(out / name, text)
    return rows


def _audio_in(data: Path, folders: Sequence[ScoreFolder]) -> ClipAudio:
    """`data` is whatever `run --data` takes. A clip is opened only when the report shows it."""
    from firstshot.common.audio.reading import open_audio  # the audio libraries are slow to import

    files: dict[tuple[str, str], Path] = {}
    errors = []
    sets = {
        (split, each.edition.name): each.edition for each in folders for split in SPLITS if each.split in (split, None)
    }
    for (split, _), edition in sets.items():
        try:
            for machine, folder in find_machines(data, split, edition, ()).items():
                files |= {(machine, name): path for name, path in test_files(folder, edition).items()}
        except InputError as error:  # it may still hold the other split
            errors.append(error)
    if not any((unit.machine, clip.name) in files for each in folders for unit in each.units for clip in unit.scores):
        raise errors[0] if errors else InputError(f"{data} holds none of the scored clips. Check --data.")
    channel = next((folder.record.channel for folder in folders if folder.record), 0)
    return lambda clip: open_audio(files[clip], channel)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("firstshot.eval"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        version=__version__,
        figures=figures,
        clip_media=clip_media,
        tables=tables,
        Task=Task,
        axis_of=_axis,
        place=_place,
        plots_of=_plots_of,
    )
    environment.filters.update(percent=tables.percent, span=tables.span, spread=tables.spread, shade=_shade)
    return environment


def _title(ranked: Sequence[Ranking], unscored: Sequence[RunRecord]) -> str:
    titles = dict.fromkeys([*(each.edition.title for each in ranked), *(record.title for record in unscored)])
    marks = "".join(dict.fromkeys(ranking.marks for ranking in ranked))
    return f"Results: {', '.join(titles)}{marks}" if titles else "Results"


def _plots_of(result: Result) -> Markup:
    if result not in _plots:
        recorded = result.record.units if result.record else {}
        thresholds = {name: unit.threshold for name, unit in recorded.items() if math.isfinite(unit.threshold)}
        _plots[result] = Markup(_environment().get_template("plots.html").render(result=result, thresholds=thresholds))
    return _plots[result]


def _media_of(audio: ClipAudio, machine: str, name: str) -> clip_media.ClipMedia | None:
    """Cached, since a run rewrites the report after every system."""
    try:
        clip = audio((machine, name))
        key = digest(code_digest(clip_media.__name__), clip.fingerprint)
        state = Cache().fetch("media", key, lambda: State(notes=clip_media.media_of(clip)._asdict()))
    except (KeyError, InputError, OSError):  # one such clip must not cost the whole report
        return None
    return clip_media.ClipMedia(**state.notes)


def _has_own_names(ranked: Sequence[Ranking], ranking: Ranking) -> bool:
    """If two data sets have the same clip names, nothing tells which of them the audio is from."""
    names = [each.rows[0].result.clip_names for each in ranked]
    return names.count(ranking.rows[0].result.clip_names) == 1


def _axis(ranking: Ranking) -> range:
    """Its ticks, in percent."""
    ends = [100 * end for row in ranking.rows for end in row.interval() or [row.score]]
    step = next(step for step in (2, 5, 10, 20) if max(ends) - min(ends) <= 5 * step)
    low, high = step * math.floor(min(ends) / step), step * math.ceil(max(ends) / step)
    if low == high:
        low, high = max(low - step, 0), max(high, step)
    return range(low, high + 1, step)


def _place(fraction: float, axis: range) -> str:
    return f"{100 * (100 * fraction - axis[0]) / (axis[-1] - axis[0]):.2f}%"


def _recipe(records: Mapping[str, RunRecord], rows: Sequence[Standing]) -> dict[str, dict[str, list[str]]]:
    """For each fact about a run, its values, each with the systems that have it."""
    facts: dict[str, dict[str, list[str]]] = {}
    seeds = {row.label: [each.record.seed for each in row.seeds if each.record] for row in rows}
    for label, record in records.items():
        data = f"{record.title}, {record.split}" if record.year else record.title
        own = {
            "Data": f"generated audio in the layout of {data}" if record.generated else data,
            "Preset": record.preset,
            "Seed": ", ".join(map(str, seeds.get(label, [record.seed]))),
            "Trained on": ", ".join(record.training_data),
            "Channel": str(record.channel),
            "Threshold": f"for {100 * record.false_alarm_rate:g}% false alarms on unseen normal training clips",
            "Changed settings": ", ".join(record.changed_settings),
            "Pretrained models": ", ".join(f"{name} at {revision}" for name, revision in record.models.items()),
            "Versions": ", ".join(f"{name} {version}" for name, version in record.versions.items()),
        }
        for fact, value in own.items():
            if value:
                facts.setdefault(fact, {}).setdefault(value, []).append(label)
    return facts


def _shade(scores: Sequence[float]) -> str:
    """Blue above chance and orange below it, pale enough for black text."""
    excess = fmean(scores) - 0.5
    colour = "31 119 180" if excess > 0 else "230 120 20"
    opacity = min(abs(excess) * 1.3, 0.65)
    return f"rgb({colour} / {opacity:.2f})"
