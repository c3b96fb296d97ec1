"""Studies: many runs from one TOML file, scheduled together and compared in one report.

A *cell* is one combination of the file's axes under one seed. `runner.run_study` shows the whole path: `study_file`
reads the file, `cells` expands it into runs, `scheduler` has `executors` carry them out, `records` reads their
folders as tables, and `report` presents those. Each package describes its kind of run with an `adapter`.
"""
