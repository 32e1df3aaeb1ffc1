"""Time `heldout init` on 6,000 and 60,000 files: python -m benchmarks.init

Each figure is the median wall time of three runs of the whole command, with a warm file cache.
"""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from PIL import Image

FILE_COUNTS = (6_000, 60_000)
HEADER = "image_id,patient_id,dx,age,sex,width,height,split"


def write_data_set(root: Path, file_count: int, has_table: bool) -> None:
    """Write hard links in split and class directories, or in one directory beside a table."""
    rows, original = [HEADER], root
    for number in range(file_count):
        label, split = f"class_{number % 10}", "train" if number // 3 % 7 else "test"
        path = root / ("images" if has_table else f"{split}/{label}") / f"IMG_{number:06}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        if number % 1000:
            path.hardlink_to(original)
        else:
            Image.effect_noise((32, 32), 50).save(original := path)
        sex = "mf"[number % 2]
        rows.append(f"{path.stem},p{number // 3},{label},{number % 70},{sex},32,32,{split}")
    if has_table:
        (root / "labels.csv").write_text("\n".join(rows))


def time_init(project: Path, data: Path) -> float:
    start = time.perf_counter()
    subprocess.run(["heldout", "init", project, "--data", data], check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    for has_table in False, True:
        for file_count in FILE_COUNTS:
            with tempfile.TemporaryDirectory() as directory:
                write_data_set(data := Path(directory, "data"), file_count, has_table)
                times = [time_init(Path(directory, f"project{run}"), data) for run in range(3)]
            layout = "table" if has_table else "directories"
            print(f"{layout}, {file_count:,} files: {statistics.median(times):.2f} s")


if __name__ == "__main__":
    main()
