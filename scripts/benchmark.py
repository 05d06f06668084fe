"""Speed, memory and strength, beside Foolbox and ART. Run it on an idle machine. It needs the `dev` extra."""

from pc_adv.commands import runner

runner.start_backend(tensorflow_only=True)

from benchmarks import audits, frameworks, speed, whole_audits  # noqa: E402

app = runner.make_app(__doc__)
for step in (speed.speed, speed.sign_speed, speed.scaling, speed.memory):
    app.command()(step)
for command in (speed.capsattack, speed.stopwatch, speed.dupnet, whole_audits.stock_audit, whole_audits.triage):
    app.command()(command)
for check in (audits.strength, audits.proofs, audits.disguises, audits.audit_memory):
    app.command()(check)
for comparison in (frameworks.cloud_formats, frameworks.sign_formats, frameworks.pytorch):
    app.command()(comparison)

if __name__ == "__main__":
    runner.run(app, "benchmark.py", None)
