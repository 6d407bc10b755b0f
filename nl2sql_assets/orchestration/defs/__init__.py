"""The definitions, which a deployment of your own loads. Nothing here imports a private name of Dagster."""
