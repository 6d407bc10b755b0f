load_from:
  - python_module:
      module_name: nl2sql_assets.definitions
      location_name: nl2sql_assets
