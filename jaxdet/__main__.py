from jaxdet.cli.main import run_program

raise SystemExit(run_program())
