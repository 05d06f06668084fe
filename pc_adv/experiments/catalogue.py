"""Every experiment, by the name that `pc-adv reproduce` takes."""

from pathlib import Path
from typing import Protocol

from matplotlib.figure import Figure

from pc_adv.experiments import accuracies, claims, embeddings, lead, sweeps, table1, table2
from pc_adv.experiments.job import Job
from pc_adv.experiments.study import EstimateOnly
from pc_adv.experiments.tables import Table
from pc_adv.results.out_folders import experiment_folder
from pc_adv.results.pictures import save_figure
from pc_adv.results.records import Records
from pc_adv.support.errors import InputError


class Study(Protocol):
    """It fills in the cells that the job's folder lacks. Its tables, and its figures by file name, come from those."""

    def measure(self, job: Job) -> Records: ...
    def tables(self, records: Records) -> list[Table]: ...
    def figures(self, records: Records) -> dict[str, Figure]: ...


STUDIES: dict[str, Study] = {"table1": table1, "table2": table2, "figure14": embeddings, "claims": claims}
STUDIES |= {own.name: own for own in accuracies.GRIDS} | {own.name: own for own in sweeps.SWEEPS}
STUDIES |= {"table4": accuracies.OtherAttacks(), "lead": lead}
STAMP = "Records"  # A figure's metadata has the hash of its records under this key.
_OUTPUTS = ("{}*.md", "{}*.csv", "{}*.tex", "{}.png", "figure*.png", "clouds/**/*.npy")


def run(job: Job) -> tuple[list[Table], list[Path]]:
    """Measure what is missing, unless the job only redraws, and write the tables and figures beside the records."""
    study = STUDIES[job.name]
    with experiment_folder(job.folder, *_OUTPUTS).writing("clouds"):
        records = Records.read(job.folder) if job.redraw else study.measure(job)
        if records.settings.get("experiment") != job.name or not list(records):
            raise InputError(f"{job.folder} holds nothing measured for {job.name}. Leave out `redraw`, or give `out`.")
        tables, figures = study.tables(records), study.figures(records)
        for table in tables:
            table.save(job.folder)
        for file, figure in figures.items():
            save_figure(figure, job.folder / file, {STAMP: records.sha256})
    return tables, [job.folder / file for file in figures]


def estimate(job: Job) -> float:
    """The seconds that `run` would take at most."""
    try:
        STUDIES[job.name].measure(job)
    except EstimateOnly as stop:
        return float(stop.args[0])
    raise AssertionError(f"{job.name} made no estimate.")
