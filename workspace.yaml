load_from:
  - python_module:
      module_name: squer_assets.defs.definitions
      location_name: squer
