"""python -m tests.standin FOLDER: write the stand-in's wheel, a model and a ShareGPT file."""

import argparse
from pathlib import Path

from tests.standin.files import sha256, write_model, write_sharegpt, write_wheel

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--version", default="0.31.0")
args = parser.parse_args()
folder = args.folder.resolve()
wheel = write_wheel(folder, args.version)
print(f"wheel:   {wheel}\nsha256:  {sha256(wheel)}")
print(f"model:   {write_model(folder / 'tiny-llama')}\ndataset: {write_sharegpt(folder / 'sharegpt.json')}")
