"""Speed, memory and strength, beside Foolbox and ART. Run it on an idle machine. It needs the `dev` extra."""

from pc_adv.commands import runner

runner.start_backend(tensorflow_only=True)

from benchmarks import audits, frameworks, speed  # noqa: E402

app = runner.make_app(__doc__)
for command in (speed.speed, speed.scaling, speed.memory, speed.capsattack, speed.stopwatch, speed.dupnet):
    app.command()(command)
for check in (audits.strength, audits.proofs, audits.disguises, audits.audit_memory):
    app.command()(check)
for comparison in (frameworks.cloud_formats, frameworks.sign_formats, frameworks.pytorch):
    app.command()(comparison)

if __name__ == "__main__":
    runner.run(app, "benchmark.py", None)
