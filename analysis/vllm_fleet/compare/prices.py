"""Hourly prices by host name, from a CSV, YAML or JSON file."""

import csv
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import yaml

from vllm_fleet.common.errors import FleetError
from vllm_fleet.common.text import read_text

_HOW = "Give one host and its hourly price a line, as in `arm1,1.25` or `arm1: 1.25`."
_PRICE = re.compile(r"([$€£]?)\s*([0-9]*[.,]?[0-9]+(?:[eE][-+]?[0-9]+)?)\s*([$€£]?)")
_PRICE_COLUMN = re.compile(r"price|cost|hour|usd|eur", re.IGNORECASE)
_NOT_HOURLY = re.compile(r"month|year|annual|week|day|daily|minute|second|cents", re.IGNORECASE)
_HOST_COLUMNS = ("host", "hostname", "host name", "host_name", "name", "instance")


def read_prices(path: Path) -> dict[str, float]:
    content = read_text(path, max_mib=1)
    prices: dict[str, float] = {}
    currencies = set()
    try:
        for line, host, cell in _mapping(content, path) or _table(content):
            match = _PRICE.fullmatch(cell)
            if not host or not match or not 0 < (price := float(match[2].replace(",", "."))) < math.inf:
                raise ValueError(f"line {line}: {host!r} has {cell!r}, which is not a price above zero")
            if re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", match[2]):
                raise ValueError(f"line {line}: the comma in {cell!r} could mark thousands or decimals; use a point")
            if prices.setdefault(host, price) != price:
                raise ValueError(f"line {line}: {host!r} has a second price")
            currencies |= {match[1], match[3]} - {""}
        if len(currencies) > 1:
            raise ValueError("the prices are in different currencies")
        if not prices:
            raise ValueError("it holds no prices")
    except (ValueError, csv.Error) as error:
        raise FleetError(f"{path}: {error}. {_HOW}") from None
    return prices


def check_prices(prices: Mapping[str, float]) -> None:
    for host, price in prices.items():
        if not 0 < price < math.inf:
            raise FleetError(f"the price of {host} is {price}. Give an hourly price above zero.")


def _mapping(content: str, path: Path) -> list[tuple[int, str, str]]:
    """Read as nodes, so that a host named 010 or no keeps its name and a repeated host is seen."""
    if path.suffix.lower() in (".csv", ".tsv"):
        return []
    try:
        node = yaml.compose(content.replace("\t", " "), yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError):
        node = None
    if not isinstance(node, yaml.MappingNode):
        if path.suffix.lower() in (".json", ".yml", ".yaml"):
            raise ValueError("it is not a valid mapping of host names to prices")
        return []
    return [(key.start_mark.line + 1, _scalar(key), _scalar(value)) for key, value in node.value]


def _scalar(node: yaml.Node) -> str:
    return node.value.strip() if isinstance(node.value, str) else ""


def _table(content: str) -> Iterator[tuple[int, str, str]]:
    lines = ["" if line.lstrip().startswith(("#", "sep=")) else line for line in content.split("\n")]
    delimiter = max("\t;|,", key=lambda each: sum(each in line for line in lines))
    parsed = enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1)
    rows = [(line, [cell.strip() for cell in cells]) for line, cells in parsed if any(cell.strip() for cell in cells)]
    first_price = next((index for index, (_, cells) in enumerate(rows) if any(map(_PRICE.fullmatch, cells))), 0)
    host_column, price_column, width = 0, 1, 2
    for index in reversed(range(first_price)):
        if columns := _columns(header := rows[index][1]):
            # What is above the header is a title.
            (host_column, price_column), width = columns, len(header)
            rows = [row for row in rows[index + 1 :] if row[1] != header]
            break
    for line, cells in rows:
        if len(cells) <= max(host_column, price_column) or any(cells[width:]):
            raise ValueError(f"line {line} does not have a host and one price")
        yield line, cells[host_column], cells[price_column]


def _columns(header: list[str]) -> tuple[int, int] | None:
    """Where the host and the price are, if this row is a header."""
    priced = [column for column, cell in enumerate(header) if _PRICE_COLUMN.search(cell)]
    named = [column for column, cell in enumerate(header) if cell.lower() in _HOST_COLUMNS]
    if len(priced) != 1 or not (named or (len(header) == 2 and all(header))):
        return None
    if _NOT_HOURLY.search(header[priced[0]]):
        raise ValueError(f"the prices under {header[priced[0]]!r} are not hourly, in whole currency")
    return named[0] if named else 1 - priced[0], priced[0]
