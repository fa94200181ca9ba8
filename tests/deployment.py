"""A Dagster instance, driven as the UI and the daemon drive it."""

import dagster as dg

from squer_assets.defs.assets import Session
from squer_assets.defs.instance import open_instance
from squer_assets.defs.job import definitions
from squer_assets.defs.partitions import cell_key, listed_cells, register
from squer_assets.project import Project


class Deployment:
    """Launches runs as the UI and the daemon do: by partition key, with nothing handed over."""

    def __init__(self, root):
        self.root, self.instance, self.cursor = root, open_instance(root), None

    def materialize(self, *assets, cell=("qa@1.0.0", "m"), **options):
        register(self.instance, [*listed_cells(Project(self.root)), cell])
        job = definitions(Session(self.root)).resolve_job_def("evaluate")
        return job.execute_in_process(
            instance=self.instance,
            partition_key=cell_key(*cell),
            asset_selection=[dg.AssetKey(name) for name in assets] or None,
            raise_on_error=False,
            **options,
        )

    def tick(self):
        defs = definitions(Session(self.root))
        # Left to the collector, a context would restore a closed instance in some later test.
        with dg.build_sensor_context(
            instance_ref=self.instance.get_ref(), cursor=self.cursor, definitions=defs
        ) as context:
            tick = defs.resolve_sensor_def("version_bumps").evaluate_tick(context)
        self.cursor = tick.cursor
        return tick

    def launch(self, tick):
        return [
            self.materialize(
                *(key.path[0] for key in r.asset_selection or ()),
                cell=tuple(r.partition_key.split("|")),
                run_config=r.run_config,
            )
            for r in tick.run_requests
        ]
