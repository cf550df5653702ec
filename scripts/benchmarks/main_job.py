"""Time whole commands on all cores, start-up included."""

from benchmarks.printing import print_comparison_header, print_comparison_row, print_header, print_row
from benchmarks.timing import Revision, time_main_job, time_pairfold, time_peer, time_python


def run_suite(revision: Revision | None) -> None:
    """Time the Wine comparison against its peer, then other commands, then both experiments against `revision`."""
    import_seconds = min(time_python("-c", "import lightning").seconds for _ in range(2))  # also warms the page cache
    wine = time_main_job()
    print_comparison_header()
    print_comparison_row("the main job, against skorch, scikit-learn and baycomp", wine, time_peer("skorch_comparison"))

    print_header("command", "s", "")
    adult = time_pairfold("compare", "experiment=adult", track_memory=True)
    print_row("`compare experiment=adult`", adult.seconds, f"{adult.gigabytes:.2f} GB; {adult.format_scores()}")
    seconds = time_python("-m", "pairfold", "report", wine.run_directory).seconds
    print_row("`report` on the main job, start-up included", seconds, f"{seconds / wine.seconds:.0%} of the main job")
    for arguments, status in ((["--help"], 0), (["compare", "experiment=wine", "optimizer.lrr=1"], 2)):
        seconds = time_python("-m", "pairfold", *arguments, expected_status=status).seconds
        print_row(f"`{' '.join(arguments)}`", seconds, f"{seconds / import_seconds:.0%} of importing Lightning")

    if revision:
        time_against_revision(revision)


def time_against_revision(revision: Revision) -> None:
    """Time each reference experiment in the working tree and, directly afterwards, at `revision`."""
    print_comparison_header(revision.name)
    for experiment in ("wine", "adult"):
        arguments = "compare", f"experiment={experiment}"
        print_comparison_row(experiment, time_pairfold(*arguments), time_pairfold(*arguments, revision=revision))
