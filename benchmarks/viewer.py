"""The viewer: how long the command takes to have a page."""

from benchmarks.harness import LARGE, PLUSH, SMALL, Race, row


@row("viewer: export a PLY", sizes=(SMALL, PLUSH, LARGE))
def export(bench):
    site = bench.folder / "site"
    return Race(bench.cli("view", bench.ply, "--export", site, output=site), input=bench.ply)
