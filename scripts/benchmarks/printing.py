"""Print benchmark results as Markdown tables."""

from benchmarks.timing import Measurement


def print_header(*titles: str) -> None:
    """Start a table with the columns `titles`."""
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_row(*cells: object) -> None:
    """Print `cells` as one table row."""
    print(f"| {' | '.join(map(_format_cell, cells))} |", flush=True)


def print_comparison_header(peer_name: str = "peer") -> None:
    """Start a table for `print_comparison_row`, with `peer_name` in the column titles."""
    print_header("case", "pairfold, s", f"{peer_name}, s", "speed-up", "pairfold's scores", f"{peer_name}'s scores")


def print_comparison_row(case: str, run: Measurement, peer: Measurement) -> None:
    """Print the times and scores of pairfold's `run` and of `peer` for `case`."""
    print_row(case, run.seconds, peer.seconds, peer.seconds / run.seconds, run.format_scores(), peer.format_scores())


def _format_cell(cell: object) -> str:
    """Format `cell`. A float gets three significant digits, or no decimals if it is large."""
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:.3g}" if cell < 999 else f"{cell:.0f}"
