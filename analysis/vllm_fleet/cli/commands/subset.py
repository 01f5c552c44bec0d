"""vllm-fleet subset"""

import json
import re
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from vllm_fleet.common.errors import FleetError
from vllm_fleet.contract.prompt_subsets import FileLayout


def command(
    file: Annotated[
        Path, typer.Argument(help="A JSON array, JSON Lines, CSV, Parquet, or a .txt file with one prompt a line.")
    ],
    tokenizer: Annotated[str, typer.Option(help="A model's hub id or folder.")],
    out: Annotated[Path, typer.Option(help="The file to write.")],
    tokens: Annotated[str, typer.Option(metavar="MIN-MAX", help="Prompt lengths to keep.")] = "460-580",
    count: Annotated[int, typer.Option(help="How many prompts to keep.")] = 256,
    layout: Annotated[FileLayout, typer.Option(help="The --dataset-name to write for.")] = "sharegpt",
    output_tokens: Annotated[
        int | None, typer.Option(help="The benchmark's output length, if it does not follow each row's reply.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Pick first turns of a given length from a dataset, for `vllm bench serve`."""
    from vllm_fleet.contract.prompt_subsets import SubsetRecipe
    from vllm_fleet.plan.parquet_files import as_json_lines
    from vllm_fleet.prompts.row_files import is_parquet
    from vllm_fleet.prompts.subset import SAMPLER_MAX_PROMPT_TOKENS, build_subset

    ends = re.fullmatch(r"\s*(\d{1,9})\s*(?:[-\u2013]\s*(\d{1,9})\s*)?", tokens)
    if not ends:
        raise FleetError(f"--tokens: {tokens!r} is not a range. Write it like 460-580.")
    min_tokens = int(ends[1])
    max_tokens = int(ends[2] or ends[1])
    with tempfile.TemporaryDirectory(prefix="vllm-fleet-") as folder:
        rows = as_json_lines(file, Path(folder)) if file.is_file() and is_parquet(file) else file
        if rows != file and out.exists() and out.samefile(file):
            raise FleetError(f"{out}: is the dataset itself. Write the subset to another file.")
        tokenizer_folder = _tokenizer_folder(tokenizer, Path(folder))
        recipe: SubsetRecipe = {
            "source": str(rows),
            "tokenizer": tokenizer_folder,
            "min_tokens": min_tokens,
            "max_tokens": max_tokens,
            "count": count,
            "layout": layout,
            "output_tokens": output_tokens,
        }
        try:
            subset = build_subset(recipe, out)
        except FleetError as error:
            message = str(error).replace(str(rows), str(file)).replace(tokenizer_folder, tokenizer)
            raise FleetError(message) from None
    if layout == "sharegpt" and max_tokens > SAMPLER_MAX_PROMPT_TOKENS:
        typer.echo(
            f"warning: vLLM's sharegpt sampler takes no prompt over {SAMPLER_MAX_PROMPT_TOKENS} tokens, "
            "so none was kept. Use --layout custom for longer ones.",
            err=True,
        )
    if as_json:
        typer.echo(json.dumps({"out": str(out), "layout": layout, **subset}))
    else:
        lengths = f"{min(subset['prompt_tokens'])}-{max(subset['prompt_tokens'])}"
        typer.echo(f"Wrote {count} prompts of {lengths} tokens to {out}\nsha256 {subset['sha256']}")


def _tokenizer_folder(name: str, scratch: Path) -> str:
    """Returns the tokenizer's folder. For a model's id on the hub, its files are first downloaded to `scratch`."""
    from vllm_fleet.hub.client import MODEL_ID, Hub, ModelError
    from vllm_fleet.hub.model_files import SUPPORT_FILE

    if Path(name).exists() or not MODEL_ID.fullmatch(name):
        return name
    folder = scratch / "tokenizer"
    folder.mkdir()
    try:
        hub = Hub.as_this_user()
        commit = hub.list_files(name, "main")
        for file in commit.sizes:
            if "/" not in file and SUPPORT_FILE.fullmatch(file):
                (folder / file).write_bytes(hub.read(name, commit.sha, file))
    except ModelError as error:
        raise FleetError(
            f"--tokenizer {name}: is no folder here, and the hub did not give it ({error.args[1]}). "
            "Check the id and the network, and set HF_TOKEN for a gated model."
        ) from None
    return str(folder)
