import numpy as np
import pytest

from firstshot.common.dcase.clip_csv import format_values, read_flags, read_numbers
from firstshot.common.dcase.clip_names import parse_name
from firstshot.common.errors import InputError

A, B = "section_00_0000.wav", "section_00_0001.wav"


@pytest.mark.parametrize(
    "text",
    [
        f"{A},0.5\n{B},-12.25",
        f"\ufeff{A},0.5\r\n{B},-12.25\r\n",
        f"My scores\n\nfile,score\n{A},0.5\n,\n{B},-1.225E+01\n\n",
        f"sep=;\n{A};0,5;\n{B};-12,25;\n",
        f'"{A}","0,5"\n"{B}","-12,25"\n',
        f"{A}\t0.5\n{B}\t-12.25\n",
        f" {A} , 0.5 \n{B}, \N{MINUS SIGN}12.25\n",
        f"data/fan/test/{A},0.5\nC:\\my data\\{B},-12.25\n",
        f",0,1\n0,{B},-12.25\n1,{A[:-4]},.5\n",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert read_numbers(tmp_path / "a.csv") == {parse_name(A): 0.5, parse_name(B): -12.25}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{A},1\n{B},nan\n".encode(), "line 2: 'nan' is not a finite number"),
        (f"{A},1e999\n".encode(), "line 1: '1e999' is not a finite number"),
        (f"{A},1\n{A},2\n".encode(), "line 2: .* listed twice"),
        (f"{A},0,5\n".encode(), "line 1: 2 values"),
        (f"{A},\n".encode(), "line 1: 0 values"),
        (f"other.wav,1\n{A},1\n".encode(), "line 1: 'other.wav' is no clip name"),
        (f"{A},1\nmean,1\n".encode(), "line 2: 'mean' is no clip name"),
        (f'{A},"1,234"\n{B},987\n'.encode(), "decimals or thousands"),
        (f"{A};1.234\n{B};0,5\n".encode(), "decimals or thousands"),
        (f"{A},1\n".encode("utf-16"), "not UTF-8"),
        (b"", "has no rows"),
    ],
)
def test_faults_name_the_file_and_the_cause(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InputError, match=f"a.csv.*{message}"):
        read_numbers(tmp_path / "a.csv")


def test_a_decision_is_never_rounded(tmp_path):
    (tmp_path / "a.csv").write_text(f"{A},1.0\n{B},FALSE\n")
    assert list(read_flags(tmp_path / "a.csv").values()) == [True, False]
    (tmp_path / "a.csv").write_text(f"{A},0.9\n")
    with pytest.raises(InputError, match="must be 0 or 1"):
        read_flags(tmp_path / "a.csv")


def test_scores_survive_writing_to_the_last_bit(tmp_path):
    rng = np.random.default_rng(0)
    scores = {parse_name(f"section_00_{index:04d}"): rng.normal() * 10.0 ** (index - 25) for index in range(50)}
    (tmp_path / "a.csv").write_bytes(format_values(scores).encode())
    assert read_numbers(tmp_path / "a.csv") == scores
    assert b"\r" not in (tmp_path / "a.csv").read_bytes()
