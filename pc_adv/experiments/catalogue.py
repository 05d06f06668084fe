"""Every experiment, by the name that `pc-adv reproduce` takes."""

from pathlib import Path

from pc_adv.experiments import accuracies, claims, embeddings, sweeps, table1, table2, table4
from pc_adv.experiments.estimates import EstimateOnly
from pc_adv.experiments.study import Job
from pc_adv.experiments.tables import Table
from pc_adv.results.pictures import save_figure
from pc_adv.results.records import Records
from pc_adv.support.errors import InputError

STUDIES = {
    name: study
    for module in (table1, table2, accuracies, table4, sweeps, embeddings, claims)
    for name, study in module.STUDIES.items()
}
STAMP = "Records"  # A figure's metadata has the hash of its records under this key.


Drawn = tuple[list[Table], list[Path]]


def run(job: Job) -> Drawn:
    """Measure what is missing, and write the tables and figures beside the records."""
    return _draw(job.name, STUDIES[job.name].measure(job))


def redraw(job: Job) -> Drawn:
    """The same from the stored records alone."""
    records = Records.read(job.out)
    if records.settings.get("experiment") != job.name or not list(records):
        raise InputError(f"{job.out} holds nothing measured for {job.name}. Leave out `redraw`, or give `out`.")
    return _draw(job.name, records)


def estimate(job: Job) -> float:
    """The seconds that `run` would take at most."""
    try:
        STUDIES[job.name].measure(job)
    except EstimateOnly as stop:
        return float(stop.args[0])
    raise AssertionError(f"{job.name} made no estimate.")


def _draw(name: str, records: Records) -> Drawn:
    tables, figures = STUDIES[name].tables(records), STUDIES[name].figures(records)
    for table in tables:
        table.save(records.folder)
    for file, figure in figures.items():
        save_figure(figure, records.folder / file, {STAMP: records.sha256})
    return tables, [records.folder / file for file in figures]
