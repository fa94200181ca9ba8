"""What workspace.yaml loads: the project in the working folder, with its partitions in place."""

from squer_assets.defs.assets import Session
from squer_assets.defs.instance import open_instance
from squer_assets.defs.job import definitions
from squer_assets.defs.partitions import listed_cells, register
from squer_assets.defs.production import all_monitoring
from squer_assets.project import Project

_project = Project()
with open_instance(_project.root) as _instance:
    register(_instance, listed_cells(_project))

defs = definitions(Session(_project.root), *all_monitoring(_project))
